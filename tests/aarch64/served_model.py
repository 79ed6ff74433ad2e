"""Exports a package with this machine's torch, and checks what a host makes of it."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from machines import BUILD, ROOT, Command, Outcome
from small_model import SmallModel
from torch.package import PackageExporter

sys.path.append(str(ROOT / "tests/server"))
from harness import PATIENCE, Server, tensor


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.package = folder / "small.pt"
        torch.manual_seed(0)
        model, image = SmallModel().eval(), torch.randn(1, 3, 32, 32)
        with PackageExporter(self.package) as exporter:
            exporter.intern("small_model")
            exporter.extern("**")
            exporter.save_pickle("model", "model.pkl", model)
            exporter.save_binary("example", "image", image.numpy().tobytes())
        self.image = image
        with torch.no_grad():
            self.expected = torch.cat([model(image), model(image)])

    def command(self, python: Path, compute_threads: int = 1, build: Path = BUILD) -> Command:
        return Command(
            [build / "bin/serve_model", self.package, str(compute_threads)],
            {"PYPLEX_PYTHON": str(python)},
        )

    def check(self, outcome: Outcome) -> dict[str, Any]:
        """Checks both interpreters' reports, and returns what they say of their machine."""
        lines = outcome.check().splitlines()
        first, second = (json.loads(line) for line in lines if line.startswith("{"))
        for report in (first, second):
            scores = torch.tensor(report["scores"])
            torch.testing.assert_close(scores, self.expected, rtol=1e-5, atol=1e-6)
            assert report["error"].startswith("RuntimeError"), report["error"]
            assert "conv2d" in report["error"], report["error"]
            assert report["facts"]["weights_are_in"].startswith("/memfd:"), report["facts"]
        assert first["facts"].pop("address_of_none") != second["facts"].pop("address_of_none")
        assert first["facts"] == second["facts"]
        return first["facts"]

    def check_server(self, *command: Path) -> None:
        """`command` runs a pyplex, whose server must answer one request."""
        options = ["--model", f"small={self.package}", "-n", 2, "--request-timeout", PATIENCE]
        with Server(*options, command=command) as server:
            outputs = server.infer("small", tensor("image", self.image.tolist())).outputs()
        scores = torch.tensor(outputs["output_0"])
        torch.testing.assert_close(scores, self.expected[0], rtol=1e-5, atol=1e-6)
