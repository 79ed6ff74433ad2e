"""What runtime/replicas/package.cpp calls, by its table of formats.

Torch is imported inside these functions, so that the error for a missing torch names the file.
"""

from __future__ import annotations

import importlib
import pickle
import sys
from typing import Any

from . import torch_compat
from .archives import Archive, ArchiveHandle, decode_archive, keep_alive, with_file_context
from .errors import PackageError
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


def load_folder(archive: Archive, format_name: str, trust_remote_code: bool) -> Any:
    """For a model that reads its own weights. What its code raises keeps its traceback."""
    with loading_from(archive), with_file_context(archive.name):
        loader = importlib.import_module(f"_pyplex.formats.{format_name}")
        model = loader.load(archive, trust_remote_code)
    archive.apply_optimizations(model)
    keep_alive(model, archive)
    return model


def import_all(subject: Any, names: list[str]) -> None:
    """LoadOptions::imports."""
    from .registrations import import_named

    for name in names:
        import_named(subject.name if isinstance(subject, Archive) else subject.filename, name)


def set_eval_mode(model: Any) -> None:
    """LoadOptions::eval. Without an eval() of its own, a model's modules each get the call."""
    from .reachable import reachable

    kind = getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", ())
    if hasattr(model, "eval"):
        modules = [model]
    else:
        modules = [item for item in reachable(model) if issubclass(type(item), kind)]
    for module in modules:
        if not hasattr(module, torch_compat.INPUT_SPEC):
            module.eval()
        elif operator := _training_operator(module):
            raise PackageError(
                f"the model was exported in training mode ({operator}), which eval() cannot undo. "
                "Call eval() before torch.export.export"
            )


def _training_operator(exported: Any) -> str:
    """The name of an operator in an export's graph that differs in training mode, and is in it."""
    for node in exported.graph.nodes:
        names = torch_compat.argument_names(node.target)
        arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
        is_random = arguments.get("p", arguments.get("dropout")) != 0
        keeps_statistics = arguments.get("running_mean", True) is not None
        if (arguments.get("train") or arguments.get("training")) and is_random and keeps_statistics:
            return str(node.target)
    return ""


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
