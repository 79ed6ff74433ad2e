"""Writes FOLDER/resnet.pt, and FOLDER/image.npy to call it with."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import torch
from resnet import resnet18
from torch.package import PackageExporter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model = resnet18()
    image = torch.rand(1, 3, 224, 224)
    with torch.no_grad():
        # Without real statistics in its batch norms, every image would get much the same scores.
        for _ in range(20):
            model(torch.rand(4, 3, 64, 64))
        scores = model.eval()(image)

    warnings.filterwarnings("ignore", "TypedStorage")  # The exporter warns about its own code.
    with PackageExporter(folder / "resnet.pt") as exporter:
        exporter.intern("resnet")  # The model's code goes into the package, and torch stays out.
        exporter.save_pickle("model", "model.pkl", model)
        exporter.save_pickle("check", "example.pkl", {"image": image, "scores": scores})
    np.save(folder / "image.npy", image.numpy())


if __name__ == "__main__":
    main()
