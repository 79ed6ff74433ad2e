"""Runs code before and after some imports."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class ImportHook:
    """A finder that lets those after it on sys.meta_path find a module, and wraps their loader."""

    def wants(self, name: str) -> bool:
        raise NotImplementedError

    def before(self) -> None:
        """Called twice for a module: an extension module runs as it is created, others later."""

    def after(self, has_run: bool) -> None:
        """Follows each before(). `has_run` says that the import is complete."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        finders = list(sys.meta_path)
        if not self.wants(name) or self not in finders:
            return None
        for finder in finders[finders.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands for the real loader until the module runs, so the module itself never sees it."""

    def __init__(self, loader: Any, hook: ImportHook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        self._hook.before()
        try:
            return self._loader.create_module(spec)
        finally:
            self._hook.after(False)

    def exec_module(self, module: ModuleType) -> None:
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        has_run = False
        self._hook.before()
        try:
            self._loader.exec_module(module)
            has_run = True
        finally:
            self._hook.after(has_run)
