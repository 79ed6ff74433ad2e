"""Loads a .pt2 that AOTInductor compiled, from the folder that the runtime has unpacked it to."""

from __future__ import annotations

import inspect
import json
from pathlib import Path
from typing import Any

import torch

from .. import registrations, torch_compat
from ..archives import Archive, make_zip
from ..errors import PackageError

# From this version torch reads the folder in place, so the page cache shares the library's weights.
_READS_FOLDERS = (2, 14)


class CompiledProgram:
    def __init__(self, compiled: Any, inputs: str) -> None:
        self._compiled = compiled
        positional, keywords = json.loads(inputs)[1]["children_spec"]
        kinds = inspect.Parameter
        count = len(positional["children_spec"])
        parameters = [kinds(f"input_{i}", kinds.POSITIONAL_ONLY) for i in range(count)]
        parameters += [kinds(name, kinds.KEYWORD_ONLY) for name in json.loads(keywords["context"])]
        self.__signature__ = inspect.Signature(parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    def eval(self) -> CompiledProgram:
        """The mode was fixed when it was compiled."""
        return self


def load(archive: Archive) -> CompiledProgram:
    if not hasattr(torch_compat, "load_compiled"):
        raise PackageError(
            f"{archive.name} is compiled by AOTInductor, which torch {torch.__version__} lacks"
        )
    folder = Path(archive.folder)
    names = sorted(path.name for path in (folder / "data/aotinductor").iterdir())
    if "model" not in names and len(names) > 1:
        raise PackageError(
            f"{archive.name} holds several programs, none named model: {', '.join(names)}"
        )
    name = "model" if "model" in names else names[0]
    # The operators that were not compiled in are listed in JSON.
    listed = b"".join(path.read_bytes() for path in folder.glob(f"data/aotinductor/{name}/*.json"))
    missing = registrations.import_operators(registrations.operators_in_compiled(listed))
    with registrations.blaming(archive.name, missing):
        if torch.__version__ >= _READS_FOLDERS:
            loader = torch_compat.CompiledLoader(archive.folder, name, False, 1, -1)
            compiled = torch_compat.CompiledModel(loader)
        else:
            files = (path for path in folder.rglob("*") if path.is_file())
            records = {str(path.relative_to(folder)): path.read_bytes() for path in files}
            compiled = torch_compat.load_compiled(make_zip(records), name)
    specs = compiled.loader.get_call_spec()
    with registrations.blaming(archive.name, registrations.import_containers(specs)):
        list(map(torch_compat.load_pytree_spec, specs))
    return CompiledProgram(compiled, specs[0])
