"""Serialises loads, and removes what each leaves in FX's global tables once its archive is gone.

FX keeps the text of every graph that it has compiled, and the globals of every module or graph
that uses torch.fx.wrap. Each reload of a model would add to both.

This module does not import torch.
"""

from __future__ import annotations

import contextlib
import linecache
from collections.abc import Iterator
from typing import Any

from . import torch_compat
from .archives import Archive, load_lock, when_dropped

# Entries to remove. That waits for the next load, since a finaliser may run while FX reads them.
_stale_sources: list[str] = []
_stale_graphs: list[int] = []  # the ids of their globals, which the table keeps alive
_stale_packages: list[str] = []  # the start of their modules' names
_is_loading = False  # under the load lock, which is reentrant since loads can nest


def _wrapping_graphs() -> set[int]:
    return {id(names) for names in torch_compat.fx_wrapping_globals() if "__name__" not in names}


def _take(items: list[Any]) -> list[Any]:
    """Empties a list to which a finaliser may add at any moment."""
    return [items.pop() for _ in range(len(items))]


def _forget_stale_entries() -> None:
    for name in _take(_stale_sources):
        torch_compat.fx_sources().pop(name, None)
        linecache.cache.pop(name, None)
    graphs, packages = set(_take(_stale_graphs)), tuple(_take(_stale_packages))
    if graphs or packages:
        torch_compat.fx_forget_wrapping(
            lambda names: id(names) in graphs or str(names.get("__name__")).startswith(packages)
        )


def is_loading() -> bool:
    return _is_loading


def forget_modules_with(archive: Archive, prefix: str) -> None:
    """Removes a package's modules by name, since they may be imported after the load has ended."""
    when_dropped(archive, _stale_packages.append, prefix)


@contextlib.contextmanager
def loading_from(archive: object) -> Iterator[None]:
    """Holds the load lock. FX's new entries are tied to the outermost load's archive or model."""
    global _is_loading
    with load_lock:
        if _is_loading:
            yield
            return
        _forget_stale_entries()
        sources, graphs = set(torch_compat.fx_sources()), _wrapping_graphs()
        _is_loading = True
        try:
            yield
        finally:
            _is_loading = False
            if archive is not None:
                if added_sources := set(torch_compat.fx_sources()) - sources:
                    when_dropped(archive, _stale_sources.extend, added_sources)
                if added_graphs := _wrapping_graphs() - graphs:
                    when_dropped(archive, _stale_graphs.extend, added_graphs)
