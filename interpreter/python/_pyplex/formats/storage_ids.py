"""Reads the storages that a pickle refers to, without running it.

Torch writes each as a persistent id: ("storage", class, key, device, length).
"""

from __future__ import annotations

import contextlib
import pickletools
import struct
from collections.abc import Iterator
from typing import Any

from .. import torch_compat
from ..archives import Archive
from ..errors import PackageError

# An opcode's name, the value that it pushes, and its position in the pickle.
_Push = tuple[str, Any, Any]


def check_sizes(archive: Archive, pickle: str, folder: str, suffix: str = "") -> set[str]:
    """Returns the records of that pickle's storages. Each is `folder`, a key and `suffix`.

    Torch trusts the size of a storage that we give it. A folder has no checksums, so after an
    interrupted copy a model would otherwise compute on memory that holds no weights.
    """
    dtypes = torch_compat.dtypes_by_storage_class()
    element_sizes = {name: torch_compat.element_size(dtype) for name, dtype in dtypes.items()}
    records = set()
    for (_, kind, _), (_, key, _), _, (_, length, _) in _ids(_pushes(archive.read(pickle))):
        record = f"{folder}{key}{suffix}"
        if record not in archive.extents or not isinstance(length, int):
            continue
        size = archive.extents[record].size
        if size < (needed := length * element_sizes.get(str(kind).rpartition(" ")[2], 1)):
            raise PackageError(
                f"{archive.name} is truncated: '{record}' has {size} of its {needed} bytes"
            )
        records.add(record)
    return records


def devices(pickle: bytes) -> set[str]:
    """Where that pickle's storages were when it was saved."""
    return {str(device) for _, _, (_, device, _), _ in _ids(_pushes(pickle))}


def prefix_keys(pickle: bytes, prefix: str) -> bytes:
    """Renames the storages in a pickle from TorchScript.

    A key may share its memo entry with an equal string, so every string is written out in full.
    """
    pushes = _pushes(pickle)
    strings = {position: value for name, value, position in pushes if name == "BINUNICODE"}
    strings |= {position: f"{prefix}{key}" for _, (_, key, position), _, _ in _ids(pushes)}
    starts = [position for _, _, position in pickletools.genops(pickle)]
    return b"".join(
        _push_string(strings[start]) if start in strings else pickle[start:end]
        for start, end in zip(starts, [*starts[1:], None], strict=True)
    )


def _pushes(pickle: bytes) -> list[_Push]:
    """The opcodes, with each fetch from the memo replaced by the opcode that it fetches."""
    pushes: list[_Push] = []
    memo: dict[Any, _Push] = {}
    with contextlib.suppress(ValueError, LookupError):  # the real unpickler reports the damage
        for opcode, argument, position in pickletools.genops(pickle):
            if opcode.name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
                memo[len(memo) if argument is None else argument] = pushes[-1]
            elif opcode.name in ("BINGET", "LONG_BINGET"):
                pushes.append((*memo[argument][:2], position))
            elif opcode.name == "STACK_GLOBAL":
                del pushes[-2]  # the module's name, so that the class's name stands for it
            elif opcode.name != "FRAME":
                pushes.append((opcode.name, argument, position))
    return pushes


def _ids(pushes: list[_Push]) -> Iterator[list[_Push]]:
    """The class, key, device and length of each id. TUPLE and BINPERSID follow those."""
    for end in range(6, len(pushes)):
        if pushes[end][0] == "BINPERSID" and pushes[end - 6][1] == "storage":
            yield pushes[end - 5 : end - 1]


def _push_string(text: str) -> bytes:
    data = text.encode(errors="surrogatepass")
    return b"X" + struct.pack("<I", len(data)) + data
