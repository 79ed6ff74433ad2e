"""Usage: python package.py OUTPUT.pt"""

import sys

from affine import Affine
from torch.package.package_exporter import PackageExporter

with PackageExporter(sys.argv[1]) as exporter:
    exporter.intern("affine")
    exporter.save_pickle("model", "model.pkl", Affine())
    exporter.save_text("notes", "about.txt", "Scales by 1, 2 and 3")
