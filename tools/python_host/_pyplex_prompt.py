"""Reads statements and commands at the prompt. It runs in interpreter 0, for all of them."""

import codeop
import contextlib
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import _pyplex_console

# The interpreters to run in, and the source.
Statement = tuple[list[int], str]

_HELP = """\
%use N          Send what follows to interpreter N
%all STATEMENT  Run a statement in every interpreter at once
%help           Show this
Ctrl-C interrupts a statement, and Ctrl-D exits. The name torch is imported when first used."""
_HISTORY_LINES = 2000
_INDENT = "    "


class _CommandError(Exception):
    pass


class Prompt:
    def __init__(self, count: int, complete: Callable[[int, str], list[str]]) -> None:
        self._count = count
        self._complete = complete
        self._current = 0
        self._matches: list[str] = []
        self._unread: str | None = None
        self._is_terminal = os.isatty(0)
        self._readline: Any = self._start_readline() if self._is_terminal else None
        self.failed = False
        if self._is_terminal:
            version = sys.version.split()[0]
            print(f"pyplex: {count} x Python {version}. Type %help for help.", file=sys.stderr)

    def read(self) -> Statement | None:
        """Return the next statement, or None at the end of the input."""
        while True:
            try:
                with _pyplex_console.interruptible():
                    if statement := self._read_entry():
                        return statement
            except EOFError:
                if self._is_terminal:
                    print(file=sys.stderr)
                return None
            except KeyboardInterrupt:
                if not self._is_terminal:
                    raise
                print("\nKeyboardInterrupt", file=sys.stderr)
            except (_CommandError, UnicodeDecodeError) as error:
                self.failed = True
                print(error, file=sys.stderr)

    def _read_entry(self) -> Statement | None:
        line = self._read_line(">>>")
        if not line.startswith("%"):
            return ([self._current], self._read_rest(line)) if line.strip() else None
        command, _, rest = line.partition(" ")
        rest = rest.strip()
        if command == "%all" and rest:
            return list(range(self._count)), self._read_rest(rest)
        if command == "%use":
            if not (rest.isdecimal() and int(rest) < self._count):
                raise _CommandError(f"%use needs a number from 0 to {self._count - 1}")
            self._current = int(rest)
        elif command == "%help":
            print(_HELP, flush=True)
        else:
            raise _CommandError(f"'{line}' is not a command. These are:\n{_HELP}")
        return None

    def _read_rest(self, source: str) -> str:
        """Read on until `source` is a complete statement, or is invalid whatever follows."""
        while _state_of(source) == "incomplete":
            try:
                line = self._read_line("...")
            except EOFError:
                break
            if not line.strip() and _state_of(source + "\n") == "complete":
                break
            longer = f"{source}\n{line}"
            # As in a file, a line at the margin may end a block with no blank line before it.
            at_margin = line[:1].strip() != ""
            if (
                at_margin
                and _state_of(longer) == "invalid"
                and _state_of(source + "\n") == "complete"
            ):
                self._unread = line
                break
            source = longer
        return source + "\n"

    def _read_line(self, marker: str) -> str:
        if self._unread is not None:
            line, self._unread = self._unread, None
            return line
        if not self._is_terminal:
            data = _pyplex_console.PipedLines().readline()
            if not data:
                raise EOFError
            return data.decode("utf-8-sig").rstrip("\r\n")
        # input() edits lines only on the original streams, which a statement may have replaced.
        streams = sys.stdin, sys.stdout
        sys.stdin, sys.stdout = sys.__stdin__, sys.__stdout__
        try:
            line = input(f"[{self._current}] {marker} " if self._count > 1 else f"{marker} ")
        finally:
            sys.stdin, sys.stdout = streams
        if self._readline is not None:
            with contextlib.suppress(OSError):
                self._readline.write_history_file(_history_path())
        return line

    def _start_readline(self) -> Any:
        try:
            import readline
        except ImportError:
            print("This Python has no readline module, so lines cannot be edited.", file=sys.stderr)
            return None
        is_libedit = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")
        readline.set_completer(self._next_match)
        readline.set_history_length(_HISTORY_LINES)
        with contextlib.suppress(OSError):
            readline.read_history_file(_history_path())
        return readline

    def _next_match(self, text: str, position: int) -> str | None:
        if position == 0:
            before = self._readline.get_line_buffer()[: self._readline.get_begidx()]
            if before == "%":
                self._matches = [name for name in ("all ", "help", "use ") if name.startswith(text)]
            else:
                self._matches = self._complete(self._current, text) if text else [_INDENT]
        return self._matches[position] if position < len(self._matches) else None


def _history_path() -> str:
    return os.environ.get("PYPLEX_HISTORY") or os.path.expanduser("~/.pyplex_history")


def _state_of(source: str) -> str:
    """Return "complete", "incomplete" or "invalid". Running invalid source reports its error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return "incomplete" if codeop.compile_command(source) is None else "complete"
        except (SyntaxError, ValueError, OverflowError, MemoryError, RecursionError):
            return "invalid"
