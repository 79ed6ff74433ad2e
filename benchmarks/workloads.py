"""Each workload is a packaged model, an input, and the output that stock Python gives."""

import importlib.metadata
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

from benchmarks import cache
from benchmarks.models.decoding import BeamSearch
from benchmarks.models.small_operators import SmallOperators
from benchmarks.programs import stock
from benchmarks.settings import ROOT, BenchmarkError, Unavailable

MIB = 1 << 20
_REVIEWS = [
    "A warm and funny film, which I would gladly see again.",
    "The plot makes no sense, and the actors seem to know it.",
]

# With its two marks, this is 32 tokens to MiniLM.
_SENTENCE = (
    "The small library at the end of our street stays open late on most days, so that people "
    "who work can still borrow a good book there."
)
_PROMPT = "The best way to learn a new language is"
_OTHER_TEXTS = (
    "Not bad.",
    "It starts slowly, but the second half is as good as anything that I have seen this year.",
    "I left early.",
)


@dataclass(frozen=True)
class Workload:
    title: str
    package: Path
    input: Path
    expected: np.ndarray
    note: str = ""
    network: str = ""  # for a model of text, the attribute that holds its tensor code
    other_texts: tuple[str, ...] = ()  # an input of other sizes, for a compiler to see too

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


def _save(package: Path, model: nn.Module) -> None:
    warnings.filterwarnings("ignore", "TypedStorage")  # The exporter warns about its own code.
    with PackageExporter(package) as exporter:
        exporter.intern("benchmarks.models.**")
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", model.eval())


def _export(title: str, package: Path, model: nn.Module, example: torch.Tensor) -> Workload:
    _save(package, model)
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


def deep_network(folder: Path) -> Workload:
    """Takes tens of milliseconds on a small input, so a load generator costs little beside it."""
    torch.manual_seed(0)
    layers = [part for _ in range(100) for part in (nn.Linear(256, 256), nn.Tanh())]
    spread = nn.Linear(32, 256 * 256), nn.Unflatten(1, (256, 256))
    model = nn.Sequential(*spread, *layers, nn.Linear(256, 1))
    return _export("A deep network", folder / "deep.pt", model, torch.randn(1, 32))


def decoding(folder: Path) -> Workload:
    torch.manual_seed(0)
    # In double precision, other kernels' rounding is too small to change the beams' order.
    model = BeamSearch(vocabulary=64, width=32, beams=4, steps=16).double()
    return _export("Decoding loop", folder / "decoding.pt", model, torch.tensor([3, 14, 15, 9]))


def _real_model(
    title: str,
    name: str,
    sources: list[Path],
    write: Callable[[Path], np.ndarray],
    network: str = "",
) -> Workload:
    """Keeps a model in the cache. `write` makes its package, and returns the input."""

    def fill(folder: Path) -> None:
        package = folder / f"{name}.pt"
        example = write(package)
        made = _workload(title, package, stock.load_model(str(package)), example)
        np.save(folder / "expected.npy", made.expected)

    versions = [importlib.metadata.version("transformers")] if network else []
    folder = cache.folder(name, [Path(__file__), *sources, *versions], fill)
    package, expected = folder / f"{name}.pt", np.load(folder / "expected.npy")
    texts = _OTHER_TEXTS if network else ()
    return Workload(title, package, package.with_suffix(".npy"), expected, "", network, texts)


def _example_sources(name: str) -> list[Path]:
    return sorted((ROOT / "examples" / name).glob("*.py"))


def resnet() -> Workload:
    def write(package: Path) -> np.ndarray:
        _run_example("resnet", package.parent)
        return np.load(package.parent / "image.npy")

    return _real_model("ResNet-18", "resnet", _example_sources("resnet"), write)


def minilm() -> Workload:
    def write(package: Path) -> np.ndarray:
        from benchmarks.models.embedding import SentenceEmbedding  # It needs transformers.

        _save(package, SentenceEmbedding("sentence-transformers/all-MiniLM-L6-v2"))
        return np.array([_SENTENCE])

    source = ROOT / "benchmarks/models/embedding.py"
    return _real_model("MiniLM", "minilm", [source], write, "encoder")


def distilbert() -> Workload:
    def write(package: Path) -> np.ndarray:
        _run_example("sentiment", package)
        return np.array(_REVIEWS)

    sources = _example_sources("sentiment")
    workload = _real_model("DistilBERT", "distilbert", sources, write, "classifier")
    if workload.expected.tolist() != ["POSITIVE", "NEGATIVE"]:
        raise BenchmarkError(f"stock Python labels the reviews {workload.expected}")
    return workload


def distilgpt2() -> Workload:
    def write(package: Path) -> np.ndarray:
        from benchmarks.models.generation import GreedyGeneration  # It needs transformers.

        _save(package, GreedyGeneration("distilbert/distilgpt2", length=32))
        return np.array([_PROMPT])

    source = ROOT / "benchmarks/models/generation.py"
    return _real_model("distilgpt2, 32 tokens", "distilgpt2", [source], write, "language_model")


def identity(folder: Path, size: int) -> Workload:
    title = f"{size // MIB} MiB" if size >= MIB else f"{size} bytes"
    return _export(title, folder / f"identity-{size}.pt", nn.Identity(), torch.rand(size // 4))


def large_weights(folder: Path, layers: int, width: int, rows: int = 1) -> Workload:
    """A call reads every weight, so all of them become resident."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(layers)))
    for layer in model:
        # This keeps the output near 1 at any depth, so that comparing it means something.
        nn.init.normal_(layer.weight, std=width**-0.5)
    title = f"{layers * width * width * 4 // MIB:,} MiB"
    return _export(title, folder / "large.pt", model, torch.randn(rows, width))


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
