"""The built-in module that interpreter/native_module.cpp defines."""

from collections.abc import Callable
from typing import Any

from _pyplex.interrupts import Interruption

def map_private(fd: int, size: int, /) -> Any:
    """Map a descriptor copy-on-write, as a writable buffer that keeps no descriptor."""

def apply_gradient_mode(enabled: bool | None, /) -> None:
    """Set this thread's mode, or defer it if torch is not imported. None is the deferred mode."""

def is_cancelled() -> bool:
    """Whether the call on this thread is late or cancelled."""

def cancellation() -> Callable[[], bool]:
    """is_cancelled for the call on this thread, as a function that any thread may call later."""

def interruption() -> Interruption | None:
    """None unless the call on this thread is late or cancelled."""

# A guard refers to the watched objects without keeping them alive.
def make_guard(support: int, watches: object, tensor: type, parameter: type, /) -> object:
    """`support` is the address of a PyplexRegionSupport."""

def modes_are_default(guard: object, /) -> bool: ...
def state_is_unchanged(guard: object, /) -> bool: ...
def call_key(guard: object, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> bytes | None:
    """Equal for calls that differ only in their tensors' elements. None if no graph takes it."""

def run_region(
    guard: object, plans: dict[bytes, Any], args: tuple[Any, ...], kwargs: dict[str, Any], /
) -> Any:
    """Run the Plan under the call's key if the guard holds, and otherwise return NotImplemented.

    Raises RuntimeError if the graph fails.
    """

def count_fallback() -> None:
    """Count a call of a region that runs eagerly."""
