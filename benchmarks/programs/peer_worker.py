"""Usage: peer_worker.py onnxruntime|openvino|torch-compile NETWORK [FOLDER]

A worker with one caller (see benchmarks/workers.py), in which a peer runs the model's network
(see networks.py). FOLDER is what export.py wrote. It has these further commands:

  set_ups      replies with the names of the set-ups that work, between tabs
  use NAME     runs that set-up from now on
  keep NAME    the same, and frees the others
"""

import copy
import functools
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.programs import networks, stock
from benchmarks.programs.python_worker import Threads

# Takes the network's inputs as arrays, and returns its output.
Engine = Callable[..., np.ndarray]

# The sizes differ from the export's, and so show that it has not fixed them.
_TEXTS = ["A short text.", "A longer text, after which the short one needs a lot of padding."]


def _onnxruntime(path: Path) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    inputs, outputs = session.get_inputs(), [session.get_outputs()[0].name]
    names = [each.name for each in inputs]
    if inputs[0].type == "tensor(int32)":  # The transformer optimiser may narrow the tokens.
        return lambda *arrays: session.run(
            outputs, {name: each.astype(np.int32) for name, each in zip(names, arrays, strict=True)}
        )[0]
    return lambda *arrays: session.run(outputs, dict(zip(names, arrays, strict=True)))[0]


def _openvino(path: Path) -> Engine:
    import openvino

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # It would choose bfloat16 where the CPU has that.
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,  # Else every process would pin itself to the first core.
    }
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda *arrays: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


_ENGINES = {"onnxruntime": ("*.onnx", _onnxruntime), "openvino": ("*.xml", _openvino)}


class EngineAsNetwork:
    """Stands in for a module from transformers, once it has given the same output as that."""

    def __init__(self, engine: Engine, network: Any, tokens: tuple[torch.Tensor, ...]) -> None:
        self._engine, self.config = engine, network.config
        self._field, expected = next(iter(network(tokens[0], attention_mask=tokens[1]).items()))
        output = getattr(self(*tokens), self._field)
        if output.dim() == 3:  # The states of padding are never used.
            output, expected = output[tokens[1].bool()], expected[tokens[1].bool()]
        torch.testing.assert_close(output, expected, rtol=0, atol=1e-3)

    def __call__(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> SimpleNamespace:
        output = self._engine(input_ids.numpy(), attention_mask.numpy())
        return SimpleNamespace(**{self._field: torch.from_numpy(output)})


class Peer(Threads):
    def __init__(self, peer: str, network: str, folder: str = "") -> None:
        super().__init__(threads=1, copies=1)
        self._peer, self._network, self._folder = peer, network, Path(folder)
        self._set_ups: dict[str, Any] = {}

    def load(self, package: str) -> None:
        self._package = package

    def warm(self, input_file: str) -> None:
        self._input = np.load(input_file)
        for name, make in self._makers().items():
            try:
                with torch.no_grad():
                    self._models = [make()]
                for _ in range(2):  # torch.compile may compile again on the second call.
                    self.run("0")
                self._set_ups[name] = self._models[0]
            except Exception:
                traceback.print_exc()

    def set_ups(self) -> str:
        return "\t".join(self._set_ups)

    def use(self, name: str) -> None:
        self._models = [self._set_ups[name]]

    def keep(self, name: str) -> None:
        self._set_ups = {name: self._set_ups[name]}
        self.unload()
        self.use(name)

    def _example(self) -> Any:
        takes_arrays = self._peer in _ENGINES and not self._network
        return self._input.copy() if takes_arrays else super()._example()

    def _makers(self) -> dict[str, Callable[[], Any]]:
        if self._peer in _ENGINES:
            pattern, start = _ENGINES[self._peer]
            whole = stock.load_model(self._package) if self._network else None
            return {
                path.stem: functools.partial(self._with_engine, whole, start, path)
                for path in sorted(self._folder.glob(pattern))
            }
        # Autotuning pays for small operators, and slows a transformer down.
        tuning = {} if self._network else {"max_autotune": True}
        name = "freezing and the C++ wrapper" + (", autotuned" if tuning else "")
        return {
            "freezing": self._compiled,
            name: functools.partial(self._compiled, cpp_wrapper=True, **tuning),
        }

    def _with_engine(self, whole: Any, start: Callable[[Path], Engine], path: Path) -> Any:
        if whole is None:
            return start(path)
        model = copy.copy(whole)
        model._modules = {}
        network, tokens = getattr(whole, self._network), networks.tokenize(whole, _TEXTS)
        setattr(model, self._network, EngineAsNetwork(start(path), network, tokens))
        return model

    def _compiled(self, **options: bool) -> Any:
        from torch._inductor import config

        config.freezing = True  # Tracing reads this too, and does not see `options`.
        model = stock.load_model(self._package)
        network = model.get_submodule(self._network)
        # `generate` calls the module itself, so wrapping the module would leave that eager.
        network.forward = torch.compile(
            network.forward, dynamic=bool(self._network), options=options
        )
        return model


if __name__ == "__main__":
    stock.serve_commands(Peer(*sys.argv[1:]))
