"""Notices when torch has been imported, to give the rest of that call its modes and settings."""

from __future__ import annotations

import sys

import _pyplex_native

from . import model_settings
from .import_hooks import ImportHook


class TorchFinder(ImportHook):
    def wants(self, name: str) -> bool:
        return name == "torch"

    def after(self, has_run: bool) -> None:
        if has_run:
            _pyplex_native.apply_gradient_mode(None)
            model_settings.start()


def watch() -> None:
    if "torch" in sys.modules:  # by a sitecustomize, say
        model_settings.start()
    sys.meta_path.insert(1, TorchFinder())  # after the importer of registered modules
