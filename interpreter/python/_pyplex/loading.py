"""Takes what a load leaves in FX's global tables out again, once its archive has gone.

FX keeps the text of every graph that it has compiled, and the globals of every module or graph
that uses torch.fx.wrap. Each reload of a model would add to both.

This module does not import torch.
"""

from __future__ import annotations

import contextlib
import linecache
import sys
from collections.abc import Iterator
from typing import Any

from .archives import Archive, load_lock, when_dropped

Globals = dict[str, Any]

# What has gone. It waits for the next load, since a finaliser may run while FX reads its tables.
_stale_sources: list[str] = []
_stale_graphs: list[int] = []  # the ids of their globals, which the table keeps alive
_stale_packages: list[str] = []  # the start of their modules' names
_is_loading = False  # under the load lock, which is reentrant since loads can nest


def _sources() -> dict[str, str]:
    loader = getattr(sys.modules.get("torch.fx.graph_module"), "_loader", None)
    sources: dict[str, str] = getattr(loader, "eval_cache", {})
    return sources


def _wrapping_table(name: str = "_wrapped_fns_to_patch") -> Any:
    """A dict whose values are globals. In torch 1.13, a list of pairs that start with them."""
    return getattr(sys.modules.get("torch.fx._symbolic_trace"), name, {})


def _wrapping_graphs() -> set[int]:
    table = _wrapping_table()
    every = [pair[0] for pair in table] if isinstance(table, list) else list(table.values())
    return {id(names) for names in every if "__name__" not in names}


def _take(items: list[Any]) -> list[Any]:
    """Empties a list to which a finaliser may add at any moment."""
    return [items.pop() for _ in range(len(items))]


def _forget_stale_entries() -> None:
    for name in _take(_stale_sources):
        _sources().pop(name, None)
        linecache.cache.pop(name, None)
    graphs, packages = set(_take(_stale_graphs)), tuple(_take(_stale_packages))
    if not graphs and not packages:
        return

    def is_stale(names: Globals) -> bool:
        return id(names) in graphs or str(names.get("__name__")).startswith(packages)

    table = _wrapping_table()
    if isinstance(table, list):
        table[:] = [pair for pair in table if not is_stale(pair[0])]
        return
    for key, names in list(table.items()):
        if is_stale(names):
            table.pop(key, None)
            _wrapping_table("_wrapped_fn_threads").pop(key, None)


def forget_modules_with(archive: Archive, prefix: str) -> None:
    """For a package's modules, which may also be imported after its load."""
    when_dropped(archive, _stale_packages.append, prefix)


@contextlib.contextmanager
def loading_from(archive: Archive | None) -> Iterator[None]:
    """Holds the load lock. What FX notes meanwhile goes with the archive of the outermost load."""
    global _is_loading
    with load_lock:
        if _is_loading:
            yield
            return
        _forget_stale_entries()
        sources, graphs = set(_sources()), _wrapping_graphs()
        _is_loading = True
        try:
            yield
        finally:
            _is_loading = False
            if archive is not None:
                if added_sources := set(_sources()) - sources:
                    when_dropped(archive, _stale_sources.extend, added_sources)
                if added_graphs := _wrapping_graphs() - graphs:
                    when_dropped(archive, _stale_graphs.extend, added_graphs)
