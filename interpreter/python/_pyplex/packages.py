"""What runtime/replicas/package.cpp calls, by its table of formats.

Torch is imported inside these functions, so that the error for a missing torch names the file.
"""

from __future__ import annotations

import importlib
import pickle
from typing import Any

from .archives import Archive, ArchiveHandle, decode_archive, keep_alive, with_file_context
from .loading import loading_from


def open_file(*description: Any) -> ArchiveHandle:
    """For a file that is one model. The handle's `subject` is what load_file takes."""
    archive = decode_archive(*description)
    return ArchiveHandle(archive, archive)


def load_file(archive: Archive, format_name: str) -> Any:
    with loading_from(archive), with_file_context(archive.name, Exception):
        model = importlib.import_module(f"_pyplex.formats.{format_name}").load(archive)
    archive.apply_optimizations(model)
    keep_alive(model, archive)
    return model


def open_package(*description: Any) -> Any:
    """For a torch.package. The handle's `subject` is what load_pickle takes."""
    archive = decode_archive(*description)
    with with_file_context(archive.name, RuntimeError, UnicodeError):
        from .formats import torch_package

        return torch_package.open_importer(archive)


def load_pickle(importer: Any, package: str, resource: str) -> Any:
    # Any other exception comes from the model's own code, and is best shown with its traceback.
    with with_file_context(importer.filename, pickle.UnpicklingError, EOFError):
        return importer.load_pickle(package, resource)
