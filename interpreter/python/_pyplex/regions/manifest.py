"""Reads an optimised file's manifest, and installs its regions in a model that has been loaded."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .. import torch_compat
from ..archives import OPTIMIZED_FOLDER, OPTIMIZED_MANIFEST, Archive
from ..errors import PackageError
from .libraries import Libraries, can_run
from .region import Region

FORMAT_VERSION = 1


def model_key(pickle: str) -> str:
    """A package's parts may be separated by dots or by slashes. Empty for a file's one model."""
    return pickle.replace(".", "/")


def apply(model: Any, archive: Archive, pickle: str) -> None:
    """Where the compiled code cannot be used, it warns, and leaves the model as it is."""

    def warn(message: str) -> None:
        archive.warn(f"{archive.name}: {message}")

    def read(name: str) -> bytes:
        return archive.read(OPTIMIZED_FOLDER + name)

    try:
        manifest = json.loads(archive.read(OPTIMIZED_MANIFEST))
        if manifest["format"] != FORMAT_VERSION:
            problem = f"it has format {manifest['format']}, which needs a later pyplex"
        elif manifest["model"] != model_key(pickle):
            return
        elif not (problem := can_run(manifest["platform"])):
            install(model, manifest["regions"], Libraries(read), warn)
            return
    except OSError as error:
        problem = f"its compiled code does not load here: {error}"
    except (ValueError, TypeError, LookupError) as error:
        raise PackageError(f"{archive.name} is corrupt: {OPTIMIZED_MANIFEST}: {error!r}") from error
    warn(f"the model runs eagerly, because {problem}. Run `pyplex optimize` on it again here")


def install(
    model: Any, entries: list[dict[str, Any]], libraries: Libraries, warn: Callable[[str], Any]
) -> None:
    for entry in entries:
        try:
            module = find_module(model, entry["path"])
        except (AttributeError, LookupError, TypeError):
            module = None
        if isinstance(module, torch.nn.Module):
            vars(module)[torch_compat.COMPILED_CALL] = Region(module, entry, libraries, warn)
        else:
            warn(f"the model no longer has the module {entry['name']}, which was compiled")


def find_module(model: Any, path: Iterable[str | list[Any]]) -> Any:
    """Each step is an attribute's name, or a list that holds an item's key."""
    return functools.reduce(
        lambda owner, step: getattr(owner, step) if isinstance(step, str) else owner[step[0]],
        path,
        model,
    )
