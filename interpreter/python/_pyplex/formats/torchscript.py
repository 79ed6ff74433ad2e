"""Loads TorchScript modules over shared weights, and takes them apart for a movable.

torch.jit.load copies every storage. The function that loads TorchScript from inside a
torch.package accepts ready-made storages, so each module is given that form first.
Importing this module does not import torch.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

from .. import registrations, saved_devices, storages, torch_compat
from ..archives import TRITON_RECORD, Archive, Extent, make_zip
from ..errors import PackageError
from . import storage_ids

# What torch's zip reader looks at as it opens a file.
HEADER_RECORDS = ("version", ".data/version", ".data/serialization_id")
FOLDER = ".data/ts_code/"
_MODULE_ID = 0


def require_loader(file: str, loader: str) -> None:
    """Raises PackageError unless torch can run TorchScript, and has that name in torch_compat."""
    import torch

    if not all(hasattr(torch_compat, name) for name in (loader, "wrap_script", "construct_script")):
        raise PackageError(
            f"{file} holds TorchScript, which torch {torch.__version__} cannot load: it has no "
            "TorchScript loader, or PYTORCH_JIT=0 turns that off. Use a torch that has one, such "
            "as 1.13 to 2.16, or save the original model with torch.export or torch.package"
        )


def build_module(
    records: Mapping[str, bytes], tensors: Mapping[str, Any], device: Any = None
) -> Any:
    """`records` hold one module as a package would. `tensors` hold its storages, by key."""
    reader = torch_compat.ZipReader(make_zip(records))
    context = torch_compat.StorageContext()
    for key, tensor in tensors.items():
        context.add_storage(key, tensor)
    unit = torch_compat.CompilationUnit()
    module = torch_compat.import_script(unit, reader, context, device, str(_MODULE_ID))
    return torch_compat.wrap_script(module)


def read_for_this_machine(archive: Archive, names: Iterable[str]) -> tuple[dict[str, bytes], Any]:
    """Reads records of TorchScript. If they name a device that is absent, it gives the CPU too."""
    import torch

    records = archive.read_all(names)
    sources = [name for name in records if name.endswith(".py")]
    code = b"\n".join(records[name] for name in sources)
    devices = saved_devices.devices_in_script(code)
    for name, data in records.items():
        if name.rpartition("/")[2] in ("data.pkl", "constants.pkl"):
            devices += storage_ids.devices(data)
    if not saved_devices.any_absent(archive, devices):
        return records, None
    records |= {name: saved_devices.script_for_cpu(records[name]) for name in sources}
    return records, torch.device("cpu")


def load(archive: Archive) -> Any:
    """Loads what torch.jit.save wrote."""
    code = archive.read_all(record for record in archive.extents if record.endswith(".py"))
    operators = registrations.operators_in_script(b"\n".join(code.values()))
    with registrations.blaming(archive.name, registrations.import_operators(operators)):
        module = _load_module(archive)
    if TRITON_RECORD not in archive.extents:
        return module
    from ..triton.libtorch_backend import LibtorchModel

    return LibtorchModel(archive, module)


def _load_module(archive: Archive) -> Any:
    if not hasattr(torch_compat, "import_script"):
        # Each replica then has its own copy of the weights.
        require_loader(archive.name, "load_script")
        records, device = read_for_this_machine(archive, archive.extents)
        return torch_compat.load_script(make_zip(records), device)
    require_loader(archive.name, "import_script")
    storage_ids.check_sizes(archive, "data.pkl", "data/")
    storage_ids.check_sizes(archive, "constants.pkl", "constants/")
    code = [record for record in archive.extents if record.startswith("code/")]
    saved, device = read_for_this_machine(archive, [*code, "data.pkl", "constants.pkl"])
    records = archive.read_all(HEADER_RECORDS) | {FOLDER + name: saved[name] for name in code}
    records[f"{FOLDER}{_MODULE_ID}/data.pkl"] = saved["data.pkl"]
    # Both pickles number their storages from 0, while in a package they share one set of keys.
    constants = storage_ids.prefix_keys(saved["constants.pkl"], "constants/")
    records[f"{FOLDER}{_MODULE_ID}/constants.pkl"] = constants

    view = archive.map()
    tensors = {}
    for record, extent in archive.extents.items():
        if record.startswith(("data/", "constants/")):
            tensors[record.removeprefix("data/")] = storages.tensor_over(view, extent)
    return build_module(records, tensors, device)


def take_apart(module: Any) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Gives the records for build_module, and the untyped storage for each key."""
    import torch

    cpp_module = getattr(module, torch_compat.CPP_MODULE)
    buffer = io.BytesIO()
    writer = torch_compat.ZipWriter(buffer)
    serializer = torch_compat.ScriptSerializer(writer)

    # Torch writes no storage that its context already knows. That saves copying the weights, and
    # lets them stay aliases of tensors outside the module.
    known = {}
    context = serializer.storage_context()
    for _, value in torch_compat.script_members(cpp_module)["named_attributes_r"]:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            storage = storages.storage_of(value)
            known[f"{context.get_or_add_storage(storage)}.storage"] = storage

    serializer.serialize(cpp_module, _MODULE_ID)
    serializer.write_files(FOLDER + "code/")
    writer.write_end_of_file()

    records = {}
    with zipfile.ZipFile(buffer) as written:
        for path in written.namelist():
            record = path.partition("/")[2]
            if record.endswith(".storage"):
                data = memoryview(bytearray(written.read(path)))
                tensor = storages.tensor_over(data, Extent(0, len(data)))
                known[record.removeprefix(".data/")] = storages.storage_of(tensor)
            else:
                records[record] = written.read(path)
    return records, known
