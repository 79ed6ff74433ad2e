"""Notices when torch has been imported, to give the rest of that call its modes and settings."""

from __future__ import annotations

import sys

import _pyplex_native

from . import model_settings
from .import_hooks import ImportHook

_capture_lock = 0


def set_capture_lock(address: int) -> None:
    global _capture_lock
    _capture_lock = address
    guard_captures()  # a .pth file may have imported torch already


def guard_captures() -> None:
    version = sys.modules.get("torch.version")
    if _capture_lock and (getattr(version, "cuda", None) or getattr(version, "hip", None)):
        from . import captures

        captures.guard(_capture_lock)


class TorchFinder(ImportHook):
    def wants(self, name: str) -> bool:
        return name == "torch"

    def after(self, has_run: bool) -> None:
        if has_run:
            _pyplex_native.apply_gradient_mode(None)
            model_settings.start()
            guard_captures()


def watch() -> None:
    if "torch" in sys.modules:  # by a sitecustomize, say
        model_settings.start()
    sys.meta_path.insert(1, TorchFinder())  # after the importer of registered modules
