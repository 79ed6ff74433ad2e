"""Hugging Face models. The libraries do all the work: this only chooses which one to call."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from ..errors import PackageError


def library(module: str, model: str) -> Any:
    """Imports a module from one of the package's extras, which `model` needs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        top = module.partition(".")[0]
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        package = {"PIL": "pillow", "google": "protobuf"}.get(top, top.replace("_", "-"))
        raise PackageError(
            f"{model} needs {package}. Run: {sys.executable} -m pip install {package}"
        ) from None
