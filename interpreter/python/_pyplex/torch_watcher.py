"""Notices when torch has been imported, so that the rest of that call has its gradient mode."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import _pyplex_native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class TorchFinder:
    """Lets the finders after it on sys.meta_path find torch, and wraps their loader."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _TorchLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _TorchLoader:
    """Stands for the real loader until the module runs, so torch itself never sees it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        self._loader.exec_module(module)
        _pyplex_native.apply_gradient_mode(None)
