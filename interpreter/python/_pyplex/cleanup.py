"""Finds, from a function's bytecode, where an exception would skip or cut short some clean-up."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from types import CodeType

# The whole of a function with one of these names is set-up or clean-up.
_FUNCTIONS = {"__enter__", "__exit__", "__del__", "enter_context", "close_iterator"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_LEAVES = {"RERAISE", "RAISE_VARARGS", "RETURN_VALUE", "RETURN_CONST"}
_ALWAYS_JUMPS = {"JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_NEVER_RAISES = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", *_ALWAYS_JUMPS}
_BLOCKS = {"SETUP_FINALLY", "SETUP_WITH"}  # Python 3.10 has these in place of an exception table


class Cleanup:
    """The places in one function where an interrupt has to wait. A place is a bytecode offset.

    Python compiles each `finally`, `except` and `with` into a handler, which runs when there is an
    exception. The copy that runs when there is none has the same line numbers. So the handlers'
    lines are the clean-up code, and the `with` line covers its `__enter__` and `__exit__` too.
    """

    def __init__(self, code: CodeType) -> None:
        self._is_whole = code.co_name in _FUNCTIONS
        instructions = list(dis.get_instructions(code))
        self._at = {each.offset: each for each in instructions}
        self._next = dict(zip(self._at, list(self._at)[1:], strict=False))
        self._line = {at: line for start, end, line in code.co_lines() for at in range(start, end)}
        self._handler: dict[int, int] = {
            at: entry.target
            for entry in getattr(dis.Bytecode(code), "exception_entries", ())
            for at in range(entry.start, entry.end)
        }
        self._loops = [
            range(each.argval, each.offset + 1)
            for each in instructions
            if each.opcode in _JUMPS and each.argval <= each.offset
        ]
        self.jumps_to_themselves = {loop.start for loop in self._loops if len(loop) == 1}
        self._lines: set[int | None] = set()
        for handler, opening in self._blocks().items():
            body = list(self._walk(handler))
            self._lines.update(self._line.get(each.offset) for each in body)
            if _is_finally(body):
                self._lines.update(self._lines_before(opening))
        self._lines.discard(None)

    def covers(self, at: int) -> bool:
        return self._is_whole or self._line.get(at) in self._lines or self.is_gap(at)

    def line_at(self, at: int) -> int | None:
        return self._line.get(at)

    def is_in_loop(self, at: int) -> bool:
        return any(at in loop for loop in self._loops)

    def _blocks(self) -> dict[int, int]:
        """For each handler, the instruction that opens its `try` or `with` block."""
        if sys.version_info < (3, 11):
            return {each.argval: at for at, each in self._at.items() if each.opname in _BLOCKS}
        openings: dict[int, int] = {}
        for at, following in self._next.items():
            for handler in self._handlers_around(following):
                openings.setdefault(handler, at)
        return openings

    def _handlers_around(self, at: int) -> list[int]:
        """From the innermost block outwards."""
        handlers = []
        while at in self._handler:
            at = self._handler[at]
            if self._at[at].opname == "PUSH_EXC_INFO":
                handlers.append(at)
        return handlers

    def _walk(self, handler: int) -> Iterator[dis.Instruction]:
        """A handler's instructions, up to where the exception is dropped or raised again."""
        seen = set()
        pending = [(handler, 1)]  # with the number of exceptions that are being handled there
        while pending:
            at, depth = pending.pop()
            if at in seen:
                continue
            seen.add(at)
            yield (each := self._at[at])
            depth -= each.opname == "POP_EXCEPT"
            if depth == 0:
                continue
            inner = self._handler.get(at)
            if inner is not None and self._at[inner].opname == "PUSH_EXC_INFO":
                pending.append((inner, depth + 1))
            if each.opcode in _JUMPS:
                pending.append((each.argval, depth + (each.opname in _BLOCKS)))
            if each.opname not in _LEAVES and each.opname not in _ALWAYS_JUMPS:
                pending.append((self._next[at], depth))

    def _lines_before(self, opening: int) -> list[int | None]:
        """The `try` line and the statement before it, which takes what a `finally` gives back."""
        lines = [self._line.get(at) for at in self._at if at <= opening]
        return list(dict.fromkeys(reversed(lines)))[:2]

    def is_gap(self, at: int) -> bool:
        """Python may leave an instruction that never raises out of its block, as with `break`."""
        passed: list[int] = []
        following = at
        while following in self._at and self._at[following].opname in _NEVER_RAISES:
            if following in passed:
                return any(self._depth(each) > self._depth(at) for each in passed)
            passed.append(following)
            each = self._at[following]
            following = each.argval if each.opname in _ALWAYS_JUMPS else self._next[following]
        if not passed or not self._handler:
            return False
        leaves_block = self._line.get(following) in self._lines
        is_cleanup = self._line.get(at) in self._lines
        return (leaves_block and not is_cleanup) or self._depth(following) > self._depth(at)

    def _depth(self, at: int) -> int:
        return len(self._handlers_around(at))


def _is_finally(handler: list[dis.Instruction]) -> bool:
    """A handler's first instructions tell `with`, and `except` with a type, from the rest."""
    tests = {"WITH_EXCEPT_START", "CHECK_EXC_MATCH", "JUMP_IF_NOT_EXC_MATCH"}
    return not any(each.opname in tests for each in handler[:4])
