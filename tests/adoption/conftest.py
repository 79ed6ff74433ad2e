import pytest
from outside import BUILD, run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installed tree, no longer where it was installed."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved elsewhere")


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """A Scaler, with an example input and two resources."""
    import torch
    from scaler import Scaler
    from torch.package import PackageExporter

    path = tmp_path_factory.mktemp("package") / "scaler.pt"
    with PackageExporter(path) as exporter:
        exporter.intern("scaler")
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", Scaler())
        exporter.save_pickle("model", "example.pkl", (torch.arange(8.0).view(2, 4),))
        exporter.save_text("notes", "greeting", "grüß dich")
        exporter.save_binary("notes", "raw", b"\x00\xff\x01")
    return path
