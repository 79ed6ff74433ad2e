"""The Python side of gpu_test.cpp."""

import collections
import ctypes
import io
import os
import pickle
import subprocess
import tempfile
from pathlib import Path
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


class Wrapped(torch.Tensor):
    """Holds its values in another tensor, as torchao's types do."""

    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return cls(operator(args[0].inner, *args[1:], **(kwargs or {})))


class Irregular(torch.nn.Module):
    def __setstate__(self, state):
        super().__setstate__(state)
        self.wrapped = self.tied = torch.nn.Parameter(Wrapped(torch.eye(2)))
        self.csr = torch.nn.Parameter(torch.eye(2).to_sparse_csr(), requires_grad=False)
        self.register_buffer("coo", torch.eye(2).to_sparse())


Pair = collections.namedtuple("Pair", "first second")


class Typed(torch.nn.Module):
    """Its exported graph holds a device, a type, the lowest number of that type and a constant."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(2, 2)
        self.scale = torch.tensor([[1.0, 0.0], [0.0, 2.0]])

    def forward(self, x):
        bias = torch.ones(2, dtype=x.dtype, device=x.device) + torch.ones(2, device=x.device).to(x)
        mask = torch.full_like(x, torch.finfo(x.dtype).min).exp()
        return self.linear(x + bias + mask) @ self.scale

    def describe(self, x, *, more):
        seen = [f"{t.device.type} {t.dtype}" for t in (x, *more["items"])]
        return {"seen": seen, "pair": Pair(self.linear(x), more["items"][-1])}

    def steps(self, x):
        for _ in range(2):
            yield self.linear(x)


def exported():
    file = io.BytesIO()
    torch.export.save(torch.export.export(Typed(), (torch.ones(1, 2),)), file)
    return file.getvalue()


def is_typed_result(result):
    return torch.allclose(result, Typed()(torch.ones(1, 2)), atol=0.02)


def runs_on_meta(exported):
    """The meta device stands in for a GPU: an operator refuses to mix it with the CPU."""
    from _pyplex import exported_graphs, transfers

    meta = torch.device("meta")
    exported.to(meta).scale = exported.scale.to(meta)
    exported_graphs.retarget(exported, meta, None, [])
    return exported(transfers.Transfer(meta, None, None).to_model(torch.ones(1, 2))).is_meta


def script_movable_on_meta():
    """Takes a module apart as a movable does, and says that its storages came from a device."""
    from _pyplex import movables

    snapshot = movables.Snapshot(script(torch.nn.Linear(2, 2)))
    manifest = pickle.loads(snapshot.manifest())
    manifest.storages = [(extent, "meta") for extent, _ in manifest.storages]
    records, _ = manifest.scripts[0]
    for name in records:
        records[name] = records[name].replace(b"X\3\0\0\0cpu", b"X\4\0\0\0meta")
    with tempfile.TemporaryFile() as file:
        snapshot.write(file.fileno())
        handle = movables.open_movable(pickle.dumps(manifest), [(file.fileno(), file)])
        return handle.subject.load().weight.device.type


def script_on_gpu():
    return script(Model(0)).cuda()


def capture_while_others_do(rounds):
    x = torch.ones(1024, device="cuda")
    for _ in range(rounds):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(100):
                x.add_(1)
        graph.replay()
        torch.cuda.synchronize()
    return x[0].item()


def unguarded_functions():
    """Those that torch does not import from libcudart, or that the loader has not wrapped."""
    with open("/proc/self/maps") as maps:
        runtime = [line.split() for line in maps if "libcudart" in line and "fake" not in line]
    extents = [range(*(int(end, 16) for end in line[0].split("-"))) for line in runtime]
    library = ctypes.CDLL(runtime[0][-1])
    folder = Path(torch.__file__).parent / "lib"
    command = [
        "readelf",
        "--dyn-syms",
        "-W",
        folder / "libtorch_cuda.so",
        folder / "libc10_cuda.so",
    ]
    symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [
        name
        for name in ("cudaStreamBeginCapture", "cudaStreamEndCapture", "cudaDeviceSynchronize")
        if f"UND {name}@" not in symbols
        or any(ctypes.cast(library[name], ctypes.c_void_p).value in each for each in extents)
    ]


def use_a_bad_index():
    return torch.ones(2, device="cuda")[torch.tensor([5], device="cuda")].cpu()


def package():
    file = io.BytesIO()
    with PackageExporter(file) as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", Model(0))
        exporter.save_pickle("model", "other.pkl", Model(1))
        exporter.save_pickle("model", "wrapped.pkl", Wrapper(Model(0)))
        exporter.save_pickle("model", "fickle.pkl", Fickle())
        exporter.save_pickle("model", "irregular.pkl", Irregular())
        exporter.save_pickle("model", "typed.pkl", Typed())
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
