"""The Python side of gpu_test.cpp."""

import io
import os
from unittest import mock

import torch
from torch.jit._script import script  # torch 2.16 dropped the public name
from torch.package import PackageExporter

# Long enough that work on another stream would certainly overtake it.
DELAY_CYCLES = 200_000_000


class Model(torch.nn.Module):
    """It has tied weights, views of one storage, an empty parameter, and a buffer that changes."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.first = torch.nn.Linear(4, 4)
        self.second = torch.nn.Linear(4, 4)
        self.second.weight = self.first.weight
        block = torch.rand(6, 4)
        self.rows = torch.nn.Parameter(block[1:5].t())
        self.last_row = torch.nn.Parameter(block[5])
        self.nothing = torch.nn.Parameter(torch.empty(0))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self):
        self.calls.add_(1)
        y = self.second(self.first(torch.ones_like(self.last_row))) @ self.rows + self.last_row
        return y.float().cpu()


class Wrapper:
    def __init__(self, model):
        self.parts = {"models": [model], "itself": self}


class Fickle(torch.nn.Module):
    def __setstate__(self, state):
        super().__setstate__(state)
        self.weight = torch.nn.Parameter(torch.ones(1 + int(os.environ["PYPLEX_INTERPRETER"])))


def package():
    file = io.BytesIO()
    with PackageExporter(file) as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", Model(0))
        exporter.save_pickle("model", "other.pkl", Model(1))
        exporter.save_pickle("model", "wrapped.pkl", Wrapper(Model(0)))
        exporter.save_pickle("model", "fickle.pkl", Fickle())
        exporter.save_pickle("model", "text.pkl", "no model")
    return file.getvalue()


def torchscript():
    return script(Model(0)).save_to_buffer()


def is_right(result, seed=0, tolerance=1e-3):
    return torch.allclose(result, Model(seed)(), atol=tolerance)


def waits_as_tensors_cross(on_side_stream):
    """The order that the bridge asks for, with stand-ins for CUDA's streams."""
    from _pyplex.convert import tensors

    log = mock.Mock()
    current = log.side if on_side_stream else log.default
    with mock.patch.multiple(
        torch.cuda,
        device_count=lambda: 1,
        current_stream=lambda _: current,
        default_stream=lambda _: log.default,
    ):
        tensors.prepare_import(2, 0)
        tensors.hand_to_default_stream(log.result)
    names = {log.side: "side", log.default: "default"}
    return " ".join(f"{name}({names[args[0]]})" for name, args, _ in log.mock_calls)


def use_side_stream():
    torch.cuda.set_stream(torch.cuda.Stream())


def use_default_stream():
    torch.cuda.set_stream(torch.cuda.default_stream())


def slowly_make_ones():
    result = torch.zeros(1024, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY_CYCLES)
    return result.add_(1)
