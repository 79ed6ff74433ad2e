"""Gives a call up at each of its lines in turn, and checks that it leaves nothing behind.

It runs on a stock Python of any version, with stand-ins for the bridge's few native lines.
"""

import contextlib
import itertools
import sys
import threading
import time
import types
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "interpreter/python"))
native = sys.modules["_pyplex_native"] = types.ModuleType("_pyplex_native")

from _pyplex import interrupts  # noqa: E402
from _pyplex.errors import DeadlineExceeded  # noqa: E402

semaphore = threading.Semaphore(2)
lock = threading.Lock()
modes = []


class Mode:
    def __enter__(self):
        modes.append(1)
        return self

    def __exit__(self, *_):
        modes.pop()


@contextlib.contextmanager
def generated_mode():
    modes.append(1)
    try:
        yield
    finally:
        modes.pop()


def work():
    total = 0
    for i in range(2):
        total += i
    return total


def nested_withs():
    with semaphore, Mode():
        work()
        with lock:
            work()
        with generated_mode():
            return work()


def with_over_lines():
    with (
        semaphore,
        Mode() as mode,
    ):
        work()
    return mode


def try_finally():
    semaphore.acquire()
    try:
        work()
        lock.acquire()
        try:
            work()
        finally:
            lock.release()
    finally:
        work()
        semaphore.release()
    work()


def leaving_early():
    for i in range(4):
        with Mode():
            work()
            if i == 0:
                continue
            if i == 2:
                break
            with semaphore:
                pass
    semaphore.acquire()
    try:
        if work():
            return 1
        return 2
    finally:
        semaphore.release()


def endless_until_done():
    with semaphore:
        while True:
            with Mode():
                if work():
                    break
                work()
    with Mode():
        count = 2
        while count:
            count -= 1
    with Mode():
        return None


def handling_errors():
    with Mode():
        semaphore.acquire()
        try:
            work()
            raise ValueError
        except ValueError:
            work()
        else:
            work()
        finally:
            semaphore.release()
        with contextlib.suppress(KeyError), lock:
            work()
            raise KeyError
        work()


def cleanup_with_its_own_handler():
    semaphore.acquire()
    try:
        work()
    finally:
        try:
            raise ValueError
        except ValueError:
            work()
        semaphore.release()
    work()


def exit_stack():
    with contextlib.ExitStack() as stack:
        stack.enter_context(Mode())
        stack.enter_context(semaphore)
        work()


@generated_mode()
def decorated():
    return [work() for _ in range(2)]


def run(function, given_up_at):
    """Returns whether it was interrupted, and whether it got as far as being given up."""
    interruption = interrupts.Interruption()
    events = itertools.count()
    reached = []

    def current():
        frame = sys._getframe()
        while frame is not None and frame.f_code is not function.__code__:
            frame = frame.f_back
        if frame is not None and next(events) >= given_up_at:
            reached.append(True)
            return interruption
        return None

    def trace(frame, event, _):
        if event in ("line", "opcode"):
            frame.f_trace_opcodes = True
            interrupts.on_trace(frame, event == "line")
        return trace

    native.interruption = current
    watch = getattr(interrupts, "watch", lambda is_on: sys.settrace(trace if is_on else None))
    watch(True)
    try:
        function()
        return False, bool(reached)
    except DeadlineExceeded:
        return True, True
    finally:
        watch(False)


def sweep(function):
    raised = 0
    for given_up_at in itertools.count():
        was_interrupted, was_given_up = run(function, given_up_at)
        left = (modes, semaphore._value, lock.locked())
        assert left == ([], 2, False), f"{function.__name__}, at event {given_up_at}: {left}"
        raised += was_interrupted
        if not was_given_up:
            assert raised > 0, f"{function.__name__} was never interrupted"
            return


def spinning():
    with Mode():
        while True:
            pass


def spinning_on_one_line():
    while True: pass  # fmt: skip  # noqa: E701


def spinning_before_finally():
    semaphore.acquire()
    try:
        while True:
            pass
    finally:
        semaphore.release()


def endless_cleanup():
    with Mode():
        try:
            work()
        finally:
            while True:
                work()


def slow_cleanup():
    semaphore.acquire()
    try:
        work()
    finally:
        time.sleep(0.6)
        semaphore.release()


def main():
    for function in (
        *(nested_withs, with_over_lines, try_finally, leaving_early, endless_until_done),
        *(handling_errors, cleanup_with_its_own_handler, exit_stack, decorated),
    ):
        sweep(function)
    for function in (spinning, spinning_on_one_line, spinning_before_finally, endless_cleanup):
        for given_up_at in (300, 301):
            assert run(function, given_up_at) == (True, True), f"{function.__name__} went on"
            assert (modes, semaphore._value) == ([], 2), function.__name__
    run(slow_cleanup, 18)
    assert semaphore._value == 2


main()
