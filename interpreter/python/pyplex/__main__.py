"""The command that pip installs. It becomes the real program, with this environment's Python."""

from __future__ import annotations

import os
import signal
import sys


def main() -> None:
    if not os.environ.get("PYPLEX_PYTHON"):
        os.environ["PYPLEX_PYTHON"] = sys.executable
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin", "pyplex")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
