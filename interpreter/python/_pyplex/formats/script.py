"""Loads a model.py. Importing this module does not import torch."""

from __future__ import annotations

import re
from typing import Any

from ..archives import Archive
from ..errors import PackageError
from ..script_modules import modules_of

_ENTRY = ".pyplex-script"  # kScriptMarker in runtime/archive/layout.h


def load(archive: Archive, trust_remote_code: bool) -> Any:
    modules, entry = modules_of(archive), archive.read(_ENTRY).decode(errors="backslashreplace")
    with modules.loading():
        if re.search(
            rb"(?m)^(\xef\xbb\xbf)?(class|from) (.* )?TritonPythonModel", archive.read(entry)
        ):
            from ..triton import python_backend

            return python_backend.load(archive, modules, entry)
        script = modules.import_file(entry)
        if not callable(getattr(script, "load", None)):
            raise PackageError(f"{archive.name} has no function load(), which returns the model")
        model = script.load()
    if model is None:
        raise PackageError(f"the load() of {archive.name} returned None, and not the model")
    return model
