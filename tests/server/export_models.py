"""Writes the tests' model files into a folder. It runs in a Python that has torch."""

import sys
import warnings
from pathlib import Path

import torch
from client_models import Clients, Counting, Features, Structured
from served_models import Methods, Scale, SlowToLoad, Subtract
from torch.jit._script import script  # torch 2.16 dropped the public name
from torch.package import PackageExporter


def package(path, model, **others):
    with PackageExporter(path) as exporter:
        exporter.intern(["served_models", "client_models"])
        exporter.extern("**")
        for name, value in {"model": model, **others}.items():
            exporter.save_pickle("model", f"{name}.pkl", value)


def main(folder, extras):
    warnings.simplefilter("ignore")
    package(folder / "methods.pt", Methods(), other=Scale(7))
    package(folder / "double.pt", Scale(2))
    package(folder / "triple.pt", Scale(3))
    package(folder / "slow.pt", SlowToLoad(5))
    script(Subtract()).save(str(folder / "script.pt"))
    package(folder / "clients.pt", Clients())
    package(folder / "counting.pt", Counting())
    script(Features()).save(str(folder / "features.pt"))
    if extras:
        example = (torch.ones(2, 3), [torch.ones(1, dtype=torch.int64)])
        sizes = {"x": {0: torch.export.Dim("rows")}, "extras": [None]}
        program = torch.export.export(Structured(), example, dynamic_shapes=sizes)
        torch.export.save(program, str(folder / "structured.pt2"))
        package(folder / "heavy.pt", Scale(2, weights=4 << 20))
        program = torch.export.export(Subtract(), (torch.ones(2),), {"b": torch.ones(2)})
        torch.export.save(program, str(folder / "export.pt2"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--extras" in sys.argv)
