"""The cross-built server answers a request under qemu."""

import torch
from machines import BUILD, EMULATOR, ROOT
from torch.package import PackageImporter


def test_one_request(served_model, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/server")
    from harness import PATIENCE, Server, tensor

    stored = PackageImporter(served_model.package).load_binary("example", "image")
    image = torch.frombuffer(bytearray(stored), dtype=torch.float32).reshape(1, 3, 32, 32)
    options = ["--model", f"small={served_model.package}", "-n", 2, "--request-timeout", PATIENCE]
    with Server(*options, command=(EMULATOR, BUILD / "bin/pyplex")) as server:
        scores = server.infer("small", tensor("image", image.tolist())).outputs()["output_0"]
    torch.testing.assert_close(torch.tensor(scores), served_model.expected[0], rtol=1e-5, atol=1e-6)
