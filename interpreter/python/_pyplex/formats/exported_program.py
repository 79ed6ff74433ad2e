"""Loads a .pt2 file from torch.export.save over shared weights."""

from __future__ import annotations

import io
import json
import re
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from .. import registrations, saved_devices, storages, torch_compat
from ..archives import Archive, Extent, make_zip
from ..errors import PackageError
from . import compiled_program

# Since torch 2.9 each storage is a record. Before that they were inside files from torch.save.
_RAW_STORAGES = ("data/weights/weight_", "data/constants/tensor_")
_SAVED_FOLDERS = (
    "data/weights/",
    "data/constants/",
    "serialized_state_dict",
    "serialized_constants",
)


class _Reader:
    """What torch asks of a PT2ArchiveReader, and of the zip reader inside that."""

    def __init__(self, archive: Archive, view: memoryview, to_cpu: bool) -> None:
        self._archive = archive
        self._view = view
        self._to_cpu = to_cpu

    @property
    def archive_file(self) -> _Reader:
        return self

    def get_file_names(self) -> list[str]:
        return list(self._archive.extents)

    def read_string(self, name: str) -> str:
        return self.read(name).decode()

    def read(self, name: str) -> bytes:
        data = self._archive.read(name)
        if not self._to_cpu or name.startswith("extra/"):
            return data
        if name.endswith(".json"):
            return saved_devices.export_for_cpu(data)
        return saved_devices.saved_for_cpu(data) if name.endswith(".pt") and data else data

    def read_bytes(self, name: str) -> bytes | memoryview:
        if not name.startswith(_RAW_STORAGES):
            return self.read(name)
        # Some versions lay a tensor over what this returns. The others use the methods below.
        return self._archive.extent(name).of(self._view)

    def get_record_size(self, name: str) -> int:
        return self._archive.extent(name).size

    def get_storage_from_record(self, name: str, numel: int, dtype: Any) -> torch.Tensor:
        return storages.tensor_over(self._view, self._archive.extent(name))


def load(archive: Archive) -> Any:
    """The exported program's module."""
    if not hasattr(torch, "export"):
        raise PackageError(
            f"{archive.name} is a .pt2 export, which torch {torch.__version__} lacks"
        )
    if archive.folder:
        return compiled_program.load(archive)
    graphs = b"\n".join(archive.read_all(filter(_is_graph, archive.extents)).values())
    specs = re.findall(rb'"(?:in|out)_spec":\s*("(?:[^"\\]|\\.)+")', graphs)
    missing = registrations.import_operators(registrations.operators_in_python(graphs))
    missing += registrations.import_containers(map(json.loads, specs))
    to_cpu = saved_devices.any_absent(archive, saved_devices.devices_in_export(graphs))
    with registrations.blaming(archive.name, missing):
        return _load_program(archive, to_cpu).module()


def _is_graph(record: str) -> bool:
    return record.startswith("models/") or record == "serialized_exported_program.json"


def _load_program(archive: Archive, to_cpu: bool) -> Any:
    view = archive.map()
    reader = _Reader(archive, view, to_cpu)
    if _takes_our_reader(archive):
        programs = torch_compat.load_exported_programs(reader, list(archive.extents), None)
        if "model" not in programs and len(programs) > 1:
            names = ", ".join(programs)
            raise PackageError(f"{archive.name} holds several programs, none named model: {names}")
        program = programs["model"] if "model" in programs else next(iter(programs.values()))
        copied = []
    else:
        root = "archive/" if "archive_format" in archive.extents else ""
        program = torch.export.load(
            make_zip({name: reader.read(name) for name in archive.extents}, root)
        )
        copied = [
            extent for name, extent in archive.extents.items() if name.startswith(_RAW_STORAGES)
        ]
    _replace_copies(program, view, [*copied, *_nested_storages(archive, view)])
    return program


def _takes_our_reader(archive: Archive) -> bool:
    """Whether the function behind torch.export.load takes a reader, and suits this archive."""
    saved = archive.read_all(["archive_version"]).get("archive_version", b"").decode()
    current = getattr(torch_compat, "PT2_VERSION", None)
    return saved == current and hasattr(torch_compat, "load_exported_programs")


def _nested_storages(archive: Archive, view: memoryview) -> Iterator[Extent]:
    """The storages within the files from torch.save, which torch keeps aligned and uncompressed."""
    name_and_extra_sizes = struct.Struct("<26xHH")  # a zip member's local header
    for name, extent in archive.extents.items():
        if not (name.startswith(_SAVED_FOLDERS) and name.endswith(".pt") and extent.size):
            continue
        with zipfile.ZipFile(io.BytesIO(extent.of(view))) as saved:
            for member in saved.infolist():
                if "/data/" in member.filename and member.compress_type == zipfile.ZIP_STORED:
                    header = extent.offset + member.header_offset
                    skip = sum(name_and_extra_sizes.unpack_from(view, header))
                    yield Extent(header + name_and_extra_sizes.size + skip, member.file_size)


def _replace_copies(program: Any, view: memoryview, originals: list[Extent]) -> None:
    """Moves the tensors that torch has copied back onto the bytes that they came from."""
    if not originals:
        return
    unused = defaultdict(list)
    for extent in originals:
        unused[extent.size, zlib.crc32(extent.of(view))].append(extent)

    def find_original(storage: Any) -> Any:
        data = storages.bytes_of(storage)
        extents = unused[len(data), zlib.crc32(data)]
        if not extents:
            return storage
        # Each is used once: tensors that merely start out equal must not become aliases.
        original = storages.tensor_over(view, extents.pop())
        if not torch.equal(original, storages.tensor_over(data, Extent(0, len(data)))):
            return storage
        return storages.storage_of(original)

    tensors = [
        tensor
        for tensor in (*program.state_dict.values(), *getattr(program, "constants", {}).values())
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.device.type == "cpu"
        and tensor.layout == torch.strided
        and not tensor.is_quantized
    ]
    copies = [storages.storage_of(tensor) for tensor in tensors]
    distinct = {copy.data_ptr(): copy for copy in copies}
    shared = {address: find_original(copy) for address, copy in distinct.items()}
    with torch.no_grad():
        for tensor, copy in zip(tensors, copies, strict=True):
            storage = shared[copy.data_ptr()]
            tensor.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
