"""Runs a file on the CPU, when it was saved from a device that this machine lacks."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Iterable

from .archives import Archive

_IN_SCRIPT = re.compile(rb'torch\.device\("([a-z]+(?::\d+)?)"\)')
# The start of a call that compares with what comes next, as a script's branch on a device does.
_COMPARISON = re.compile(rb"torch\.(?:eq|ne)\((?:(?:[^(),]|\([^()]*\))+,\s*)?$")
_IN_EXPORT = re.compile(rb'\{\s*"type":\s*"([a-z]+)",\s*"index":\s*(\d+|null)\s*\}')


@functools.cache
def _exists(device: str) -> bool:
    import torch

    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        return False
    return True


def any_absent(archive: Archive, devices: Iterable[str]) -> bool:
    """If so, it warns."""
    absent = sorted(device for device in set(devices) if not _exists(device))
    if absent:
        archive.warn(f"{archive.name} runs on the CPU, since this machine has no {absent[0]}")
    return bool(absent)


def devices_in_script(code: bytes) -> list[str]:
    """Tracing writes into the code the device of each tensor that the model makes."""
    return [found[1].decode() for found in _IN_SCRIPT.finditer(code) if not _is_compared(found)]


def script_for_cpu(code: bytes) -> bytes:
    """It keeps its length, since the file's debugging records hold positions in it."""

    def replace(found: re.Match[bytes]) -> bytes:
        on_cpu = b'torch.device("cpu"'.ljust(len(found[0]) - 1) + b")"
        return found[0] if _is_compared(found) else on_cpu

    return _IN_SCRIPT.sub(replace, code)


def _is_compared(found: re.Match[bytes]) -> bool:
    return bool(_COMPARISON.search(found.string, max(found.start() - 200, 0), found.start()))


def devices_in_export(json: bytes) -> list[str]:
    names = (kind + b":" + index for kind, index in _IN_EXPORT.findall(json))
    return [name.removesuffix(b":null").decode() for name in names]


def export_for_cpu(json: bytes) -> bytes:
    return _IN_EXPORT.sub(b'{"type": "cpu", "index": null}', json)


def saved_for_cpu(saved: bytes) -> bytes:
    """For what torch.save wrote."""
    import torch

    result = io.BytesIO()
    torch.save(torch.load(io.BytesIO(saved), map_location="cpu", weights_only=False), result)
    return result.getvalue()
