"""Torch's PackageImporter, reading from an archive and laying tensors over its memory.

An importer sits in reference cycles, and caches all over Python keep its classes, and so the
importer, alive. It therefore refers to its archive weakly, so that the weights can still be freed.
The strong references come from its ImporterHandle, the objects that it loaded, and their tensors.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import linecache
import re
import sys
import threading
import weakref
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from torch.package import PackageImporter

from .. import registrations, saved_devices, storages, torch_compat
from ..archives import (
    Archive,
    ArchiveHandle,
    MissingModuleError,
    MissingRecordError,
    keep_alive,
    load_lock,
    make_zip,
    when_dropped,
)
from ..loading import forget_modules_with, is_loading, loading_from
from . import storage_ids, torchscript


def is_storage_record(record: str) -> bool:
    return record.startswith(".data/") and record.endswith(".storage")


def _import_operators(archive: Archive, pickle: bytes) -> list[str]:
    """Returns those that the pickle's graphs or TorchScript need, and that are still missing."""
    code = archive.read_all(record for record in archive.extents if record.endswith(".py"))
    scripts = b"\n".join(code.pop(name) for name in list(code) if name.startswith(".data/"))
    python = b"\n".join(code.values())
    packaged = {record.partition("/")[0].removesuffix(".py") for record in code}

    def from_outside(operators: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        """Leaves out what the package may register itself, since that cannot be done twice."""
        return [
            (namespace, name)
            for namespace, name in set(operators)
            if namespace not in packaged
            and not re.search(rf"""["']{namespace}(::|["'],\s*["'][A-Z])""".encode(), python)
        ]

    # Python's source may name an operator that it never calls, so it is not blamed for a failure.
    registrations.import_operators(from_outside(registrations.operators_in_python(python)))
    saved = [
        *registrations.operators_in_python(pickle),
        *registrations.operators_in_script(scripts),
    ]
    return registrations.import_operators(from_outside(saved))


class _Reader(torch_compat.ZipReader):
    """Python reads records through these methods.

    TorchScript's C++ reads from the base class instead, which gets a zip file of only its code.
    """

    def __init__(self, archive: Archive) -> None:
        script = [record for record in archive.extents if record.startswith(torchscript.FOLDER)]
        for record in script:
            if record.endswith(("/data.pkl", "/constants.pkl")):
                storage_ids.check_sizes(archive, record, ".data/")
        records, self.script_device = torchscript.read_for_this_machine(archive, script)
        super().__init__(make_zip(archive.read_all(torchscript.HEADER_RECORDS) | records))
        self.name = archive.name
        self.has_scripts = bool(script)
        self.archive = weakref.ref(archive)
        self._sources: dict[str, bytes] = {}

    def keep_sources(self, archive: Archive) -> None:
        """Lets packaged code go on importing after the archive is gone."""
        needed = [record for record in archive.extents if record.endswith(".py")]
        needed += [*torchscript.HEADER_RECORDS, ".data/extern_modules"]
        self._sources = archive.read_all(needed)

    def _live_archive(self, record: str) -> Archive:
        archive = self.archive()
        if archive is None:
            raise MissingRecordError(f"cannot read '{record}': {self.name} has been unloaded")
        return archive

    def get_all_records(self) -> list[str]:
        archive = self.archive()
        return list(archive.extents if archive else self._sources)

    def has_record(self, name: str) -> bool:
        archive = self.archive()
        return name in (archive.extents if archive else self._sources)

    def get_record(self, name: str) -> bytes:
        return self._sources[name] if name in self._sources else self._live_archive(name).read(name)

    def get_storage_from_record(self, name: str, numel: int, dtype: Any) -> Any:
        archive = self._live_archive(name)
        return storages.tensor_over(archive.map(), archive.extent(name)).view(dtype)


class SharingImporter(torch_compat.ImporterHooks, PackageImporter):
    zip_reader: _Reader

    def __init__(self, archive: Archive) -> None:
        self._contexts: list[Any] = []  # one for each load in progress: loads can nest
        self._next_storages: set[str] = set()  # the records for the context that comes next
        self._has_handle = True
        self._imports_running = 0
        self._import_lock = threading.RLock()
        super().__init__(_Reader(archive))
        self.filename = archive.name

    @property
    def subject(self) -> SharingImporter:
        """Lets the runtime get from an ImporterHandle to the importer: see ArchiveHandle."""
        return self

    @property
    def storage_context(self) -> Any:
        return self._contexts[-1] if self._contexts else None

    @storage_context.setter
    def storage_context(self, context: Any) -> None:
        """load_pickle sets a new context just before it unpickles, and None afterwards."""
        if context is None:
            del self._contexts[-1:]
            return
        archive = self.zip_reader.archive()
        records, self._next_storages = self._next_storages, set()
        if archive is not None and records:
            # Torch's unpicklers look in the context before they copy a storage from the file.
            view = archive.map()
            for record in records:
                tensor = storages.tensor_over(view, archive.extents[record])
                context.add_storage(record.removeprefix(".data/"), tensor)
        self._contexts.append(context)

    def load_pickle(self, package: str, resource: str, map_location: Any = None) -> Any:
        archive, record = self.zip_reader.archive(), self.record_of(package, resource)
        needed, missing = set(), []
        if archive is not None and record in archive.extents:
            # Only this pickle's storages, or loading all of many pickles takes quadratic time.
            # A TorchScript module in it names further ones, in pickles of its own.
            needed = storage_ids.check_sizes(archive, record, ".data/", ".storage")
            if self.zip_reader.has_scripts:
                if torch_compat.SCRIPT_UNPICKLER in archive.read(record):
                    torchscript.require_loader(archive.name, "import_script")
                needed = set(filter(is_storage_record, archive.extents))
            pickle = archive.read(record)
            missing = _import_operators(archive, pickle)
            if map_location is None and (
                self.zip_reader.script_device is not None
                or saved_devices.any_absent(archive, storage_ids.devices(pickle))
            ):
                map_location = "cpu"
        with loading_from(archive), registrations.blaming(self.filename, missing):
            self._next_storages = needed
            storages.hide_typed_storage_warning()
            result = super().load_pickle(package, resource, map_location)
        if archive is not None:
            archive.apply_optimizations(result, record)
        keep_alive(result, self.zip_reader.archive())
        return result

    def __import__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        # Torch would hand a module to a second session while the first is still running it. A load
        # is alone anyway, and may wait for a thread of its own that imports.
        try:
            with contextlib.nullcontext() if is_loading() else self._import_lock:
                return super().__import__(name, globals, locals, fromlist, level)
        except ModuleNotFoundError:
            # C code that imports something, as numpy does for its own parts, goes through the
            # __import__ of the Python code that called it. That is no dependency of the package.
            # Only C code passes a list: an import statement passes None or a tuple.
            if fromlist != [] or level != 0:
                raise
        return builtins.__import__(name)

    def around_import(self, find_and_load: Any, name: str) -> Any:
        self._imports_running += 1
        try:
            return find_and_load(name)
        finally:
            self._imports_running -= 1
            if not self._has_handle and not self._imports_running:
                self._weaken_global_references()

    def around_load(self, load: Any, name: str, parent: str) -> Any:
        try:
            return load(name, parent)
        except MissingModuleError:
            raise
        except ModuleNotFoundError as error:
            if error.name != name or self._is_extern(name):
                raise MissingModuleError.not_installed(self.filename, error) from error
            message = f"{self.filename} needs the module '{name}', but neither holds it nor "
            raise MissingModuleError(message + "lists it as extern", name=name) from None

    def _is_extern(self, name: str) -> bool:
        return any(f"{name}.".startswith(f"{extern}.") for extern in self.extern_modules)

    def around_make(self, make: Any, name: str, file: Any, is_package: bool, parent: str) -> Any:
        try:
            return make(name, file, is_package, parent)
        except BaseException:
            # Torch keeps the half-made module, so a second try would fail in some obscure way.
            module = self.modules.pop(name, None)
            torch_compat.packaged_modules.pop(self.mangled(name), None)
            sys.modules.pop(self.mangled(name), None)
            siblings = vars(self.modules[parent]) if parent else {}
            if module is not None and siblings.get(name.rpartition(".")[2]) is module:
                del siblings[name.rpartition(".")[2]]
            raise

    def before_running(self, module: ModuleType) -> None:
        # dataclasses and typing look up sys.modules[cls.__module__]. A mangled name cannot clash.
        if self._has_source_of(module):
            sys.modules[module.__name__] = module

    def _has_source_of(self, module: object) -> bool:
        attributes = getattr(module, "__dict__", {})
        return attributes.get("__loader__") is self and bool(attributes.get("__file__"))

    def _weaken_global_references(self) -> None:
        """Stops Python's tables from keeping the modules alive. A live model still finds them."""
        _remove_entries(self.id(), linecache.cache)
        if self.zip_reader.archive() is None:
            _remove_entries(self.id(), sys.modules)
            return
        for module in filter(self._has_source_of, list(self.modules.values())):
            # The callback gets the dead proxy, which serves as pop's default.
            remove = functools.partial(sys.modules.pop, module.__name__)
            proxy: Any = weakref.proxy(module, remove)
            sys.modules[module.__name__] = proxy

    def release(self) -> None:
        """Called as the handle goes. From then on, only loaded objects keep the archive alive."""
        archive = self.zip_reader.archive()
        assert archive is not None, "the handle still holds it"
        self._has_handle = False
        self.zip_reader.keep_sources(archive)
        self._weaken_global_references()
        when_dropped(archive, _remove_entries, self.id(), sys.modules, linecache.cache)
        forget_modules_with(archive, f"{self.id()}.")


def _remove_entries(importer_id: str, *tables: dict[str, Any]) -> None:
    for table in tables:
        for key in list(table):
            if isinstance(key, str) and key.startswith(f"{importer_id}."):
                table.pop(key, None)


class ImporterHandle(PackageImporter):
    """An ArchiveHandle that also acts as its importer, since a session gives it to the user."""

    def __init__(self, archive: Archive) -> None:
        # Not __del__: while that runs, another thread could still get it from _handles.
        held = [ArchiveHandle(SharingImporter(archive), archive)]
        object.__setattr__(self, "_held", held)
        when_dropped(self, _release_importer, held)

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_held")[0].subject, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.subject, name, value)


def _release_importer(held: list[Any]) -> None:
    held[0].subject.release()
    held.clear()


_handles: weakref.WeakValueDictionary[int | bytes, ImporterHandle] = weakref.WeakValueDictionary()


def open_importer(archive: Archive) -> ImporterHandle:
    """A package and the movables made from it share one importer, and so the same classes."""
    with load_lock:
        result = _handles.get(archive.index.key)
        if result is None:
            result = _handles[archive.index.key] = ImporterHandle(archive)
        return result


def importer_of(module_name: str) -> Any:
    """The PackageImporter, ours or torch's own, that made the module with this mangled name."""
    module = torch_compat.packaged_modules.get(module_name)
    return None if module is None else module.__loader__
