"""Fetches "hf:NAME[@REVISION]" into the Hub's cache, for runtime/replicas/package.cpp."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..errors import PackageError
from . import library

# A repository often holds its weights in several formats, and only one is needed.
_SETTINGS = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.codes", "*.spm", "*.py"]
_SAFETENSORS = ["model.safetensors", "model-*.safetensors"]
_PICKLES = ["pytorch_model*.bin"]
# The further modules of a sentence-transformers model are small, and may be in either format.
_MODULES = ["*/model.safetensors", "*/pytorch_model.bin"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*", "original/*", "checkpoint-*", "runs/*"]


def download(source: bytes) -> bytes:
    """Returns the folder. Every replica loads from it, so all have the same revision."""
    model = source.decode(errors="backslashreplace")
    name, has_revision, revision = model.removeprefix("hf:").partition("@")
    if not name or (has_revision and not revision):
        raise PackageError(f"{model} is not hf:NAME or hf:NAME@REVISION")
    hub = library("huggingface_hub", model)
    try:
        folder = _snapshot(hub, name, revision, _SETTINGS + _MODULES + _SAFETENSORS)
        if not _has(folder, _SAFETENSORS):
            folder = _snapshot(hub, name, revision, _SETTINGS + _MODULES + _PICKLES)
    except Exception as error:
        reason = " ".join(str(error).split())
        raise PackageError(f"cannot download {model}: {type(error).__name__}: {reason}") from error
    if not _has(folder, _SAFETENSORS + _PICKLES + _MODULES):
        raise PackageError(
            f"{model} has no model.safetensors or pytorch_model.bin, on the Hub or, when offline, "
            "in the cache. For other formats, write a model.py"
        )
    return os.fsencode(folder)


def _snapshot(hub: Any, name: str, revision: str, patterns: list[str]) -> str:
    try:
        return hub.snapshot_download(
            name,
            revision=revision or None,
            allow_patterns=patterns,
            ignore_patterns=_OTHER_RUNTIMES,
        )
    except FileNotFoundError as error:
        # Offline, a cache that transformers filled lacks the files that it has no use for.
        if not hasattr(error, "snapshot_path"):
            raise
        return error.snapshot_path


def _has(folder: str, patterns: list[str]) -> bool:
    return any(any(Path(folder).glob(pattern)) for pattern in patterns)
