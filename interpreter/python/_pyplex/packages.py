"""What runtime/replicas/package.cpp calls. Torch is imported inside, so that its absence names the file."""

from __future__ import annotations

import pickle
from typing import Any

from .archives import Archive, Hold, blaming, decode_index, keep_alive
from .loading import loading_from


def open_archive(
    is_package: bool, key: int, name: bytes, names: bytes, places: bytes, fd: int, owner: object
) -> Any:
    """The importer of a torch.package, else a Hold. The functions below take its `subject`."""
    archive = Archive(decode_index(key, name, names, places), fd, owner)
    if not is_package:
        return Hold(archive, archive)
    with blaming(archive.name, RuntimeError, UnicodeError):
        from . import importers

        return importers.lease(archive)


def load_pickle(importer: Any, package: str, resource: str) -> Any:
    # Any other exception comes from the model's own code, and is best shown with its traceback.
    with blaming(importer.filename, pickle.UnpicklingError, EOFError):
        return importer.load_pickle(package, resource)


def load_torchscript(archive: Archive) -> Any:
    with loading_from(archive), blaming(archive.name, Exception):
        from . import torchscript

        module = torchscript.load_file(archive)
    keep_alive(module, archive)
    return module


def load_export(archive: Archive) -> Any:
    with loading_from(archive), blaming(archive.name, Exception):
        from . import exports

        module = exports.load_file(archive)
    keep_alive(module, archive)
    return module
