"""Loads TorchScript modules over shared weights, and takes them apart for a movable.

torch.jit.load copies every storage. The function that loads TorchScript from inside a
torch.package accepts ready-made storages, so each module is given that form first.
"""

from __future__ import annotations

import io
import pickletools
import struct
import zipfile
from collections.abc import Mapping
from typing import Any

import torch
from torch.jit._recursive import wrap_cpp_module

from . import storage_sizes, storages
from .archives import Archive, Place, make_zip

# What torch's zip reader looks at as it opens a file.
HEADER_RECORDS = ("version", ".data/version", ".data/serialization_id")
FOLDER = ".data/ts_code/"
_MODULE_ID = 0


def build_module(records: Mapping[str, bytes], tensors: Mapping[str, torch.Tensor]) -> Any:
    """`records` hold one module as a package would. `tensors` hold its storages, by key."""
    reader = torch._C.PyTorchFileReader(make_zip(records))
    context = torch._C.DeserializationStorageContext()
    for key, tensor in tensors.items():
        context.add_storage(key, tensor)
    unit = torch._C.CompilationUnit()
    module = torch._C._import_ir_module_from_package(unit, reader, context, None, str(_MODULE_ID))
    return wrap_cpp_module(module)


def load_file(archive: Archive) -> Any:
    """Loads what torch.jit.save wrote."""
    storage_sizes.check(archive, "data.pkl", "data/")
    storage_sizes.check(archive, "constants.pkl", "constants/")
    records = archive.read_all(HEADER_RECORDS)
    records[f"{FOLDER}{_MODULE_ID}/data.pkl"] = archive.read("data.pkl")
    # Both pickles number their storages from 0, while in a package they share one set of keys.
    constants = _prefix_storage_keys(archive.read("constants.pkl"), "constants/")
    records[f"{FOLDER}{_MODULE_ID}/constants.pkl"] = constants

    view = archive.map()
    tensors = {}
    for record, place in archive.places.items():
        if record.startswith("code/"):
            records[FOLDER + record] = archive.read(record)
        elif record.startswith(("data/", "constants/")):
            tensors[record.removeprefix("data/")] = storages.tensor_over(view, place)
    return build_module(records, tensors)


def take_apart(module: Any) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Gives the records for build_module, and the untyped storage for each key."""
    buffer = io.BytesIO()
    writer = torch._C.PyTorchFileWriter(buffer)
    serializer = torch._C.ScriptModuleSerializer(writer)

    # Torch writes no storage that its context already knows. That saves copying the weights, and
    # lets them stay aliases of tensors outside the module.
    known = {}
    context = serializer.storage_context()
    for _, value in torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"]:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            storage = storages.storage_of(value)
            known[f"{context.get_or_add_storage(storage)}.storage"] = storage

    serializer.serialize(module._c, _MODULE_ID)
    serializer.write_files(FOLDER + "code/")
    writer.write_end_of_file()

    records = {}
    with zipfile.ZipFile(buffer) as written:
        for path in written.namelist():
            record = path.partition("/")[2]
            if record.endswith(".storage"):
                data = memoryview(bytearray(written.read(path)))
                tensor = storages.tensor_over(data, Place(0, len(data)))
                known[record.removeprefix(".data/")] = storages.storage_of(tensor)
            else:
                records[record] = written.read(path)
    return records, known


def _prefix_storage_keys(pickle: bytes, prefix: str) -> bytes:
    """Renames the storages in a pickle from TorchScript.

    It refers to each by the persistent id ("storage", type, key, device, length). Any string may
    be fetched from the memo, so all are spelled out, and then a key can change alone.
    """
    operations = list(pickletools.genops(pickle))
    ends = [position for _, _, position in operations[1:]] + [len(pickle)]
    output: list[bytes] = []
    pushed: list[tuple[int, str | None]] = []  # the index in `output`, and the string if it is one
    memo: dict[Any, str | None] = {}

    for (opcode, argument, start), end in zip(operations, ends, strict=True):
        code = pickle[start:end]
        if opcode.name in ("BINPUT", "LONG_BINPUT"):
            memo[argument] = pushed[-1][1]
        else:
            text = None
            if opcode.name == "BINUNICODE":
                text = argument
            elif opcode.name in ("BINGET", "LONG_BINGET"):
                text = memo[argument]
            elif opcode.name == "BINPERSID":
                index, key = pushed[-4]  # after it come the device, the length and TUPLE
                output[index] = _push_string(f"{prefix}{key}")
            pushed.append((len(output), text))
            code = code if text is None else _push_string(text)
        output.append(code)
    return b"".join(output)


def _push_string(text: str) -> bytes:
    data = text.encode(errors="surrogatepass")
    return b"X" + struct.pack("<I", len(data)) + data
