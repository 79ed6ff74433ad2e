"""Writes the tests' model files into a folder. It runs in a Python that has torch."""

import sys
import warnings
from pathlib import Path

import torch
from served_models import Methods, Scale, SlowToLoad, Subtract
from torch.jit._script import script  # torch 2.16 dropped the public name
from torch.package import PackageExporter


def package(path, model, **others):
    with PackageExporter(path) as exporter:
        exporter.intern("served_models")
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
    if extras:
        package(folder / "heavy.pt", Scale(2, weights=4 << 20))
        program = torch.export.export(Subtract(), (torch.ones(2),), {"b": torch.ones(2)})
        torch.export.save(program, str(folder / "export.pt2"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--extras" in sys.argv)
