import sys

import torch
from torch.package import PackageExporter, PackageImporter


def test_it_serves_and_notices_a_wrong_result(run, root, build):
    run(sys.executable, root / "examples/resnet/package.py", ".")
    output = run(build / "examples/resnet", "resnet.pt").stdout
    assert "match stock Python's" in output
    assert "images per second on 2 interpreters" in output

    importer = PackageImporter("resnet.pt")
    model = importer.load_pickle("model", "model.pkl")
    assert sum(each.numel() for each in model.parameters()) == 11_689_512  # as in any ResNet-18

    with PackageExporter("wrong.pt") as exporter:
        exporter.save_pickle("model", "model.pkl", torch.nn.Identity())
        example = {"image": torch.ones(3), "scores": torch.tensor([1, 1, 1.01])}
        exporter.save_pickle("check", "example.pkl", example)
    assert "differ" in run(build / "examples/resnet", "wrong.pt", status=1).stderr
