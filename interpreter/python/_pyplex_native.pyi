"""The built-in module that interpreter/native_module.cpp defines."""

from typing import Any

def map_private(fd: int, size: int, /) -> Any:
    """Map a descriptor copy-on-write, as a writable buffer that keeps no descriptor."""

def apply_gradient_mode(enabled: bool | None, /) -> None:
    """Set this thread's mode, or defer it if torch is not imported. None is the deferred mode."""
