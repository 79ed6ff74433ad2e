"""Raises DeadlineExceeded in a call that has been given up, at a place where that does no harm.

An exception that arrives at any instruction can land in `__exit__` or `finally`, and leave a lock
taken or autocast on. So the call is watched line by line instead, and the exception is raised at
the first line where no frame is setting up or cleaning up. Watching starts only once a call has
been given up, so other calls pay nothing for it.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
from types import CodeType, FrameType

import _pyplex_native

from .cleanup import Cleanup
from .errors import DeadlineExceeded

# Clean-up that has run for this long is interrupted after all, once it is in a loop.
_PATIENCE_SECONDS = 0.5
# A check takes far longer than a line does, so long clean-up gets a rest between bursts of them.
_BURST, _REST_SECONDS = 1000, 0.05

_cleanup_in = functools.lru_cache(maxsize=256)(Cleanup)


class Interruption:
    """interpreter/interrupt.cpp makes one for each call that has been given up."""

    def __init__(self) -> None:
        self._since: dict[tuple[int, CodeType], float] = {}  # for each frame that is cleaning up
        self._last = -1
        self._checks = 0
        self._rest_until = 0.0

    def check(self, innermost: FrameType, at: int) -> None:
        """Raises DeadlineExceeded if this frame's bytecode offset is a place for it."""
        now = time.monotonic()
        if now < self._rest_until:
            return
        if self._may_raise(innermost, at, now):
            self._since, self._checks = {}, 0
            raise DeadlineExceeded
        self._checks += 1
        if self._checks % _BURST == 0:
            self._rest_until = now + _REST_SECONDS

    def _may_raise(self, innermost: FrameType, at: int, now: float) -> bool:
        is_repeat, self._last = self._last == at, at
        since = {}
        frame: FrameType | None = innermost
        while frame is not None:
            # Python's importer and torch.package's both go through a function of this name. A
            # module that was left half imported could fail every later call, so this has no bound.
            if frame.f_code.co_name == "_find_and_load":
                return False
            if _cleanup_in(frame.f_code).covers(at if frame is innermost else frame.f_lasti):
                key = id(frame), frame.f_code
                since[key] = self._since.get(key, now)
            frame = frame.f_back
        self._since = since
        if not since:
            return True
        cleanup = _cleanup_in(innermost.f_code)
        is_overdue = now - max(since.values()) > _PATIENCE_SECONDS
        return is_overdue and cleanup.is_in_loop(at) and (is_repeat or not cleanup.is_gap(at))


if sys.version_info < (3, 12):

    def on_trace(frame: FrameType, is_line: bool) -> None:
        """The trace function that interrupt.cpp gives the call's thread calls this."""
        if interruption := _pyplex_native.interruption():
            # A jump to itself, as in `while True: pass`, has only the events for instructions.
            jumps = _cleanup_in(frame.f_code).jumps_to_themselves
            frame.f_trace_opcodes = bool(jumps)
            if is_line or frame.f_lasti in jumps:
                interruption.check(frame, frame.f_lasti)

else:
    _LINE, _JUMP = sys.monitoring.events.LINE, sys.monitoring.events.JUMP
    _lock = threading.Lock()  # guards these two
    _watched_calls = 0
    _tool: int | None = None

    def _on_line(code: CodeType, line: int) -> None:
        if interruption := _pyplex_native.interruption():
            frame = sys._getframe(1)
            interruption.check(frame, frame.f_lasti)

    def _on_jump(code: CodeType, source: int, target: int) -> None:
        """Only for a loop on one line, which has no line events."""
        if target <= source and (interruption := _pyplex_native.interruption()):
            cleanup = _cleanup_in(code)
            if cleanup.line_at(source) == cleanup.line_at(target):
                interruption.check(sys._getframe(1), source)

    def watch(is_on: bool) -> None:
        """Counts one call in or out. Raises ValueError if other tools hold both free ids."""
        global _watched_calls, _tool
        with _lock:
            if _tool is None:
                tool = 4 if sys.monitoring.get_tool(4) is None else 3
                sys.monitoring.use_tool_id(tool, "pyplex")
                sys.monitoring.register_callback(tool, _LINE, _on_line)
                sys.monitoring.register_callback(tool, _JUMP, _on_jump)
                _tool = tool
            _watched_calls += 1 if is_on else -1
            # Python allows only some millions of changes. After them, a late call gets stuck.
            with contextlib.suppress(OverflowError):
                sys.monitoring.set_events(_tool, _LINE | _JUMP if _watched_calls else 0)
