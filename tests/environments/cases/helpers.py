"""What the cases share. They import their libraries themselves, so that the order is the test's."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(sys.argv[1])
INDEX = int(os.environ.get("PYPLEX_INTERPRETER", 0))


def rounded(values):
    return [round(value, 4) for value in values.flatten().tolist()]


def on_threads(function, count=4):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


def raised(function, *arguments):
    """The class of the exception, which for native code has crossed several libraries."""
    try:
        function(*arguments)
    except Exception as error:
        return type(error).__name__
    raise AssertionError("nothing was raised")


def meet(place):
    """Waits until the other interpreter has come here too, or has had long enough."""
    if "PYPLEX_INTERPRETER" not in os.environ:
        return
    (FOLDER / f"{place}.{INDEX}").touch()
    limit = time.monotonic() + 300
    while not (FOLDER / f"{place}.{1 - INDEX}").exists():
        assert time.monotonic() < limit, f"the other interpreter never came to {place}"
        time.sleep(0.01)
