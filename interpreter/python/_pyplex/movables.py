"""Pickles an object for every interpreter. runtime/replicas/movable.cpp calls it.

The bulk (torch's storages and numpy's arrays) stays out of the pickle. It goes once into a memory
file, which each replica maps copy-on-write. What pickle cannot name goes by a persistent id:

    ("storage", storage, dtype)        a storage, by its number; dtype is None for an untyped one
    ("script", script)                 a TorchScript module, by its number
    ("module", package, name)          a module, from a package with that number or else None
    ("global", package, module, name)  a class or a function from a package

Nothing here imports torch for an object that does not need it.
"""

from __future__ import annotations

import functools
import importlib
import io
import os
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from . import storages, torch_compat
from .archives import Archive, ArchiveHandle, Extent, Index, keep_alive
from .formats import torchscript
from .loading import loading_from

_ALIGNMENT = 64
_MANGLED = "<torch_package_"


@dataclass
class _Manifest:
    """Everything but the bulk."""

    pickle: bytes = b""
    buffers: list[Extent] = field(default_factory=list)  # pickle's out-of-band buffers, in order
    storages: list[tuple[Extent, str]] = field(default_factory=list)  # each with its device
    # For each module its records, and the number of the storage for each of its keys.
    scripts: list[tuple[dict[str, bytes], dict[str, int]]] = field(default_factory=list)
    # For each package its index, and which of the movable's files it lies in.
    packages: list[tuple[Index, int]] = field(default_factory=list)


def _is_packaged(value: object) -> bool:
    if not isinstance(value, (type, FunctionType, ModuleType)):
        return False
    name = vars(value).get("__name__") if isinstance(value, ModuleType) else value.__module__
    return isinstance(name, str) and name.startswith(_MANGLED)


def _look_up(module: object, qualified_name: str) -> object:
    return functools.reduce(getattr, qualified_name.split("."), module)


def _rebuild_graph_module(body: dict[str, Any], source: str, names: dict[str, Any]) -> Any:
    return torch_compat.deserialize_graph_module(torch_compat.compile_forward(source, names), body)


class _Pickler(pickle.Pickler):
    def __init__(self, output: io.BytesIO, snapshot: Snapshot) -> None:
        super().__init__(output, protocol=5, buffer_callback=snapshot.add_buffer)
        self._snapshot = snapshot

    def persistent_id(self, obj: Any) -> tuple[Any, ...] | None:
        if _is_packaged(obj):
            return self._snapshot.name_packaged(obj)
        if isinstance(obj, ModuleType):
            return ("module", None, obj.__name__)
        torch = sys.modules.get("torch")
        if torch is None:
            return None
        if isinstance(obj, torch.storage.TypedStorage):
            return ("storage", self._snapshot.add_storage(obj), obj.dtype)
        if isinstance(obj, torch.UntypedStorage):
            return ("storage", self._snapshot.add_storage(obj), None)
        if isinstance(obj, getattr(getattr(torch, "jit", None), "ScriptModule", ())):
            return ("script", self._snapshot.add_script(obj))
        return None

    def reducer_override(self, obj: Any) -> Any:
        """FX pickles a graph as source with import statements, which cannot reach a package."""
        fx = sys.modules.get("torch.fx")
        if fx is None or not isinstance(obj, fx.GraphModule):
            return NotImplemented
        code = obj.recompile()
        if not any(map(_is_packaged, code.globals.values())):
            return NotImplemented
        body = {name: value for name, value in vars(obj).items() if name != torch_compat.GRAPH}
        return _rebuild_graph_module, (body, code.src, dict(code.globals))


class Snapshot:
    """Pickles an object. The host then makes a file of `size` bytes, for `write` to fill."""

    def __init__(self, value: object) -> None:
        self.size = 0
        self._manifest = _Manifest()
        self._bulk: list[tuple[Extent, Any]] = []  # each a buffer or an untyped storage
        self._archives: list[Archive] = []
        # The number given to each thing, and the thing, so that its address cannot be reused.
        self._numbers: dict[object, tuple[int, object]] = {}

        if "torch" in sys.modules:
            storages.hide_typed_storage_warning()
        output = io.BytesIO()
        _Pickler(output, self).dump(value)
        self._manifest.pickle = output.getvalue()

    def manifest(self) -> bytes:
        return pickle.dumps(self._manifest)

    def archive_fds(self) -> list[int]:
        """The files of the packages that the object's code comes from."""
        return [archive.fd for archive in self._archives]

    def write(self, fd: int) -> None:
        for extent, data in self._bulk:
            on_cpu = data if isinstance(data, memoryview) else data.cpu()
            left = on_cpu if isinstance(data, memoryview) else storages.bytes_of(on_cpu)
            while left:
                left = left[os.pwrite(fd, left, extent.offset + extent.size - len(left)) :]

    def _reserve(self, data: Any, size: int) -> Extent:
        extent = Extent(self.size, size)
        self.size += -(-size // _ALIGNMENT) * _ALIGNMENT
        self._bulk.append((extent, data))
        return extent

    def add_buffer(self, buffer: pickle.PickleBuffer) -> None:
        data = buffer.raw()
        self._manifest.buffers.append(self._reserve(data, len(data)))

    def add_storage(self, storage: Any) -> int:
        storage = torch_compat.untyped_storage(storage)
        key = ("storage", getattr(storage, torch_compat.STORAGE_ADDRESS))
        if key not in self._numbers:
            self._numbers[key] = len(self._manifest.storages), storage
            extent = self._reserve(storage, storage.nbytes())
            self._manifest.storages.append((extent, str(storage.device)))
        return self._numbers[key][0]

    def add_script(self, module: Any) -> int:
        key = ("script", id(module))
        if key not in self._numbers:
            self._numbers[key] = len(self._manifest.scripts), module
            records, by_key = torchscript.take_apart(module)
            numbers = {name: self.add_storage(storage) for name, storage in by_key.items()}
            self._manifest.scripts.append((records, numbers))
        return self._numbers[key][0]

    def name_packaged(self, value: Any) -> tuple[Any, ...]:
        from .formats import torch_package

        is_module = isinstance(value, ModuleType)
        mangled = value.__name__ if is_module else value.__module__
        importer = torch_package.importer_of(mangled)
        if importer is None:
            raise pickle.PicklingError(f"cannot pickle {value!r}: its package is gone")
        module = mangled.partition(".")[2]
        if is_module:
            return ("module", self._add_package(importer), module)
        name = value.__qualname__
        try:
            found = _look_up(importer.import_module(module), name)
        except AttributeError:
            found = None
        if found is not value:
            raise pickle.PicklingError(f"cannot pickle {value!r}: its module does not export it")
        return ("global", self._add_package(importer), module, name)

    def _add_package(self, importer: Any) -> int:
        from .formats import torch_package

        key = ("package", id(importer))
        if key in self._numbers:
            return self._numbers[key][0]
        self._numbers[key] = len(self._manifest.packages), importer

        reader = importer.zip_reader
        archive = reader.archive() if isinstance(importer, torch_package.SharingImporter) else None
        if archive is not None:
            self._archives.append(archive)
            self._manifest.packages.append((archive.index, len(self._archives)))
        else:
            # The host does not hold this package, so its code has to travel with the object.
            extents = {}
            for record in reader.get_all_records():
                if not torch_package.is_storage_record(record):
                    data = memoryview(reader.get_record(record))
                    extents[record] = self._reserve(data, len(data))
            self._manifest.packages.append((Index(os.urandom(16), importer.filename, extents), 0))
        return self._numbers[key][0]


@dataclass
class _Source:
    """What an interpreter loads its replica from."""

    manifest: _Manifest
    bulk: Archive
    importers: list[Any]

    def load(self) -> object:
        with loading_from(self.bulk):
            replica = _Unpickler(self).load()
        if self.bulk.fd >= 0:  # only weights are worth a collection when the handle goes
            keep_alive(replica, self.bulk)
        return replica


def open_movable(manifest: bytes, files: Sequence[tuple[int, object]]) -> ArchiveHandle:
    """`files` are the one with the bulk, and then those of the packages.

    Each is a descriptor, or -1 if there is no bulk, and an owner that keeps it open.
    """
    contents: _Manifest = pickle.loads(manifest)
    handles = []
    for index, file in contents.packages:
        from .formats.torch_package import open_importer

        handles.append(open_importer(Archive(index, *files[file])))
    bulk = Archive(Index(b"", "a movable", {}), *files[0])
    source = _Source(contents, bulk, [handle.subject for handle in handles])
    return ArchiveHandle(source, bulk, handles)


class _Unpickler(pickle.Unpickler):
    def __init__(self, source: _Source) -> None:
        self._source = source
        self._view = source.bulk.map()
        self._tensors: dict[int, Any] = {}
        self._scripts: dict[int, Any] = {}
        buffers = [extent.of(self._view) for extent in source.manifest.buffers]
        super().__init__(io.BytesIO(source.manifest.pickle), buffers=buffers)

    def persistent_load(self, pid: Any) -> Any:
        kind, *details = pid
        return getattr(self, f"_load_{kind}")(*details)

    def _load_module(self, package: int | None, name: str) -> Any:
        importer = importlib if package is None else self._source.importers[package]
        return importer.import_module(name)

    def _load_global(self, package: int, module: str, name: str) -> object:
        return _look_up(self._load_module(package, module), name)

    def _tensor(self, number: int) -> Any:
        """The bytes of a storage, on its device."""
        if number not in self._tensors:
            if not self._tensors:
                storages.hide_typed_storage_warning()
            extent, device = self._source.manifest.storages[number]
            self._tensors[number] = storages.tensor_over(self._view, extent).to(device)
        return self._tensors[number]

    def _load_storage(self, number: int, dtype: Any) -> Any:
        storage = storages.storage_of(self._tensor(number))
        return storage if dtype is None else torch_compat.typed_storage(storage, dtype)

    def _load_script(self, number: int) -> Any:
        if number not in self._scripts:
            records, numbers = self._source.manifest.scripts[number]
            # TorchScript's loader takes storages on the CPU, and moves each to its device itself.
            saved = self._source.manifest.storages
            tensors = {
                key: self._tensor(n)
                if saved[n][1] == "cpu"
                else storages.tensor_over(self._view, saved[n][0])
                for key, n in numbers.items()
            }
            self._scripts[number] = torchscript.build_module(records, tensors)
        return self._scripts[number]
