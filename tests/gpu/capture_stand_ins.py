"""Makes the calls of a capture, as torch would, in fake_runtime.c."""

import ctypes
import threading

GLOBAL, RELAXED, WRONG = 0, 2, 3
runtime = reporter = None


def install(path, note):
    global runtime, reporter
    runtime = ctypes.CDLL(path)
    reporter = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda event: note(event.decode()))
    runtime.setReporter(reporter)


def wait():
    assert runtime.cudaDeviceSynchronize() == 0


def capture(meanwhile=None):
    assert runtime.cudaStreamBeginCapture(None, GLOBAL) == 0
    if meanwhile:
        thread = threading.Thread(target=wait)
        thread.start()
        thread.join()
        assert runtime.cudaStreamEndCapture(1, None) == 1  # as a conditional node's body ends
        meanwhile()
    assert runtime.cudaStreamEndCapture(None, None) == 0


def fail_to_begin(meanwhile):
    assert runtime.cudaStreamBeginCapture(None, WRONG) == 1
    meanwhile()


def never_end():
    assert runtime.cudaStreamBeginCapture(None, RELAXED) == 0


def never_end_on_a_thread():
    thread = threading.Thread(target=never_end)
    thread.start()
    thread.join()
