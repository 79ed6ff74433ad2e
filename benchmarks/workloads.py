"""Each workload is a packaged model, an input, and the output that stock Python gives."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.package import PackageExporter

from benchmarks.models.decoding import BeamSearch
from benchmarks.models.small_operators import SmallOperators
from benchmarks.programs import stock
from benchmarks.settings import ROOT, BenchmarkError, Unavailable

MIB = 1 << 20
_REVIEWS = [
    "A warm and funny film, which I would gladly see again.",
    "The plot makes no sense, and the actors seem to know it.",
]


@dataclass(frozen=True)
class Workload:
    title: str
    package: Path
    input: Path
    expected: np.ndarray
    note: str = ""

    def is_right(self, output: np.ndarray) -> bool:
        if output.shape != self.expected.shape:
            return False
        if np.array_equal(output, self.expected):
            return True
        # Other kernels sum in another order.
        return self.expected.dtype.kind == "f" and bool(
            np.allclose(output, self.expected, 0, 1e-4 * np.abs(self.expected).max())
        )


def _workload(title: str, package: Path, model: Any, example: np.ndarray) -> Workload:
    with torch.no_grad():
        expected = stock.to_array(model(stock.to_input(example)))
    np.save(package.with_suffix(".npy"), example)
    return Workload(title, package, package.with_suffix(".npy"), expected)


def _export(title: str, package: Path, model: nn.Module, example: torch.Tensor) -> Workload:
    warnings.filterwarnings("ignore", "TypedStorage")  # The exporter warns about its own code.
    with PackageExporter(package) as exporter:
        exporter.intern("benchmarks.models.**")
        exporter.save_pickle("model", "model.pkl", model.eval())
    return _workload(title, package, model, example.numpy())


def _run_example(name: str, argument: Path) -> None:
    script = ROOT / "examples" / name / "package.py"
    variables = {**os.environ, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    if subprocess.run([sys.executable, script, argument], env=variables).returncode:
        raise BenchmarkError(f"{script} failed")


def small_operators(folder: Path) -> Workload:
    torch.manual_seed(0)
    model = SmallOperators(width=32, depth=20)
    return _export("Small operators", folder / "small.pt", model, torch.randn(1, 32))


def one_layer(folder: Path) -> Workload:
    torch.manual_seed(0)
    return _export("One linear layer", folder / "layer.pt", nn.Linear(32, 32), torch.randn(1, 32))


def decoding(folder: Path) -> Workload:
    torch.manual_seed(0)
    # In double precision, other kernels' rounding is too small to change the beams' order.
    model = BeamSearch(vocabulary=64, width=32, beams=4, steps=16).double()
    return _export("Decoding loop", folder / "decoding.pt", model, torch.tensor([3, 14, 15, 9]))


def resnet(folder: Path) -> Workload:
    _run_example("resnet", folder)
    package = folder / "resnet.pt"
    model = stock.load_model(str(package))
    return _workload("ResNet-18", package, model, np.load(folder / "image.npy"))


def distilbert(folder: Path) -> Workload:
    package = folder / "sentiment.pt"
    _run_example("sentiment", package)
    workload = _workload("DistilBERT", package, stock.load_model(str(package)), np.array(_REVIEWS))
    if workload.expected.tolist() != ["POSITIVE", "NEGATIVE"]:
        raise BenchmarkError(f"stock Python labels the reviews {workload.expected}")
    return workload


def identity(folder: Path, size: int) -> Workload:
    title = f"{size // MIB} MiB" if size >= MIB else f"{size} bytes"
    return _export(title, folder / f"identity-{size}.pt", nn.Identity(), torch.rand(size // 4))


def large_weights(folder: Path, layers: int, width: int) -> Workload:
    """A call reads every weight, so all of them become resident."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(layers)))
    for layer in model:
        # This keeps the output near 1 at any depth, so that comparing it means something.
        nn.init.normal_(layer.weight, std=width**-0.5)
    title = f"{layers * width * width * 4 // MIB:,} MiB"
    return _export(title, folder / "large.pt", model, torch.randn(1, width))


def _to_torchscript(
    workload: Workload, compile_model: Callable[[], Any], example: torch.Tensor
) -> Workload:
    package, input_file = (workload.package.with_suffix(end) for end in (".script", ".input"))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # TorchScript is deprecated, and says so.
        try:
            torch.jit.save(compile_model().eval(), package)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0].rstrip(":")
            raise Unavailable(f"it cannot compile this model: {reason}") from error
    torch.save(example, input_file)
    return replace(workload, package=package, input=input_file)


def scripted(workload: Workload) -> Workload:
    """The same model in TorchScript. Raises Unavailable."""
    model = stock.load_model(str(workload.package))
    example = torch.from_numpy(np.load(workload.input))
    return _to_torchscript(workload, lambda: torch.jit.script(model), example)


class _Logits(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.classifier(input_ids=tokens[0], attention_mask=tokens[1]).logits


def traced_classifier(workload: Workload) -> Workload:
    """DistilBERT without its tokenizer, which TorchScript cannot hold. Raises Unavailable."""
    whole = stock.load_model(str(workload.package))
    tokens = whole.tokenizer(_REVIEWS, padding=True, return_tensors="pt")
    example = torch.stack([tokens["input_ids"], tokens["attention_mask"]])
    model = _Logits(whole.classifier).eval()
    with torch.no_grad():
        logits = model(example).numpy()
    workload = replace(workload, expected=logits, note="less work: it has no tokenizer")
    return _to_torchscript(
        workload, lambda: torch.jit.trace(model, example, check_trace=False), example
    )
