"""Each workload is a packaged model, an input, and the output that stock Python gives."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.package import PackageExporter

from benchmarks.models.small_operators import SmallOperators

MIB = 1 << 20


@dataclass(frozen=True)
class Workload:
    title: str
    package: Path
    input: Path
    expected: np.ndarray
    weights_mib: float


def _export(title: str, stem: Path, model: nn.Module, example: torch.Tensor) -> Workload:
    with torch.no_grad():
        expected = model.eval()(example).numpy()
    weights = sum(each.numel() * each.element_size() for each in model.state_dict().values())
    workload = Workload(
        title, stem.with_suffix(".pt"), stem.with_suffix(".npy"), expected, weights / MIB
    )
    np.save(workload.input, example.numpy())
    warnings.filterwarnings("ignore", "TypedStorage")  # The exporter warns about its own code.
    with PackageExporter(workload.package) as exporter:
        exporter.intern("benchmarks.models.**")
        exporter.save_pickle("model", "model.pkl", model)
    return workload


def small_operators(folder: Path) -> Workload:
    torch.manual_seed(0)
    model = SmallOperators(width=32, depth=20)
    return _export("Many small operators", folder / "small", model, torch.randn(1, 32))


def large_weights(folder: Path, mib: int) -> Workload:
    """Each layer is 1 MiB. A call reads every weight, so all of them become resident."""
    width = 512
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(mib)))
    for layer in model:
        # This keeps the output near 1 at any depth, so that comparing it means something.
        nn.init.normal_(layer.weight, std=width**-0.5)
    return _export(f"A {mib} MiB model", folder / "large", model, torch.randn(1, width))
