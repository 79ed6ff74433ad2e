"""Stands in for the functions of torch that _pyplex.captures guards, and says when each runs."""

import threading
from unittest import mock

import torch
from _pyplex import torch_watcher

graph = None
patches = mock.patch.dict(vars(torch._C))


def install(note):
    global graph

    class Graph:
        def capture_begin(self, capture_error_mode):
            if capture_error_mode == "wrong":
                raise ValueError(capture_error_mode)
            note(f"begin {capture_error_mode}")

        def capture_end(self):
            note("end")

    graph = Graph()
    patches.start()
    torch._C._CUDAGraph, torch._C._cuda_synchronize = Graph, lambda: note("wait")
    torch._C._acceleratorGraph = None
    with mock.patch.object(torch.version, "cuda", "13.0"):
        torch_watcher.guard_captures()


def uninstall():
    patches.stop()


def wait():
    torch._C._cuda_synchronize()


def capture(meanwhile=None):
    graph.capture_begin(capture_error_mode="global")
    if meanwhile:
        thread = threading.Thread(target=wait)
        thread.start()
        thread.join()
        meanwhile()
    graph.capture_end()


def fail_to_begin(meanwhile):
    try:
        graph.capture_begin(capture_error_mode="wrong")
    except ValueError:
        meanwhile()


def never_end():
    graph.capture_begin(capture_error_mode="relaxed")
