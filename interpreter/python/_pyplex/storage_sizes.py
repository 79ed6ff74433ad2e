"""Checks that each storage that a pickle names is whole.

Torch trusts a storage that it finds ready-made. A folder has no checksums, so after an interrupted
copy a model would otherwise compute on memory that holds no weights.
"""

from __future__ import annotations

import pickletools
from collections.abc import Iterator
from typing import Any

import torch

from .archives import Archive
from .errors import PackageError

_PUTS = ("BINPUT", "LONG_BINPUT", "MEMOIZE")
_GETS = ("BINGET", "LONG_BINGET")


def check(archive: Archive, pickle: str, folder: str, suffix: str = "") -> list[str]:
    """Returns the records of that pickle's storages. Each is `folder`, a key and `suffix`."""
    records = []
    for key, needed in _storages_in(archive.read(pickle)):
        record = f"{folder}{key}{suffix}"
        place = archive.places.get(record)
        if place is None:
            continue
        if place.size < needed:
            raise PackageError(
                f"{archive.name} is truncated: '{record}' has {place.size} of its {needed} bytes"
            )
        records.append(record)
    return records


def _storages_in(pickle: bytes) -> Iterator[tuple[str, int]]:
    """Each is a persistent id: ("storage", class, key, device, length)."""
    element_sizes = {
        name: torch._utils._element_size(dtype)
        for name, dtype in torch.storage._storage_type_to_dtype_map().items()
    }
    pushed: list[Any] = []
    memo: dict[Any, Any] = {}
    try:
        for opcode, argument, _ in pickletools.genops(pickle):
            if opcode.name in _PUTS:
                memo[len(memo) if argument is None else argument] = pushed[-1]
            elif opcode.name in _GETS:
                pushed.append(memo[argument])
            elif opcode.name == "STACK_GLOBAL":
                del pushed[-2]
            elif opcode.name != "FRAME":
                if opcode.name == "BINPERSID" and pushed[-6:-5] == ["storage"]:
                    kind, key, _, length = pushed[-5:-1]
                    yield key, length * element_sizes.get(str(kind).rpartition(" ")[2], 1)
                pushed.append(argument)
    except (ValueError, LookupError, TypeError):
        # The real unpickler says what is wrong with it.
        return
