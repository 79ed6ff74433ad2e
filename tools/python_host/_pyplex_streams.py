"""Standard streams that write only whole lines, for interpreters that share one output."""

import _thread
import io
import os
import sys
from collections.abc import Callable
from typing import Any

# Takes a descriptor and bytes, and returns 0 or an errno. No other interpreter writes meanwhile.
Write = Callable[[int, bytes], int]

# Output with no line end is not held back beyond this size.
_MAX_LINE_BYTES = 16 << 20


class WholeLines(io.BufferedIOBase):
    """Holds back the text after the last line end, even on flush(), until release()."""

    mode = "wb"

    def __init__(self, fd: int, name: str, write: Write) -> None:
        self.name = name
        self._fd = fd
        self._write: Write | None = write
        self._held = bytearray()
        self._lock = _thread.RLock()
        os.register_at_fork(after_in_child=self._forget_parent)

    def fileno(self) -> int:
        return self._fd

    def isatty(self) -> bool:
        return os.isatty(self._fd)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = memoryview(data).tobytes()
        with self._lock:
            self._held += chunk
            # A progress bar ends its lines with a carriage return.
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            if self._write is None or len(self._held) > _MAX_LINE_BYTES:
                self._send(len(self._held))
            elif end:
                self._send(len(self._held) - len(chunk) + end)
        return len(chunk)

    def release(self) -> None:
        """Writes the held text. Later writes bypass the host, so they work during finalisation."""
        with self._lock:
            try:
                self._send(len(self._held))
            finally:
                self._write = None

    def _send(self, count: int) -> None:
        data = bytes(self._held[:count])
        del self._held[:count]
        if self._write is None:
            while data:
                data = data[os.write(self._fd, data) :]
        elif data and (code := self._write(self._fd, data)):
            raise OSError(code, os.strerror(code))

    def _forget_parent(self) -> None:
        # At the fork, another thread may have held the host's lock or self._lock.
        self._write = None
        self._held.clear()
        self._lock = _thread.RLock()


def install(write: Write) -> list[WholeLines]:
    """Replaces sys.stdout and sys.stderr."""
    buffers = []
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        if old is None:
            continue
        old.flush()
        buffer = WholeLines(old.fileno(), f"<{name}>", write)
        new = io.TextIOWrapper(buffer, old.encoding, old.errors, "\n", write_through=True)
        new.mode = "w"  # type: ignore[misc]
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
        buffers.append(buffer)
    return buffers
