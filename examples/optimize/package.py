"""Usage: package.py FILE"""

import sys

import torch
from gated import Settle
from torch.package import PackageExporter

torch.manual_seed(0)
with PackageExporter(sys.argv[1]) as exporter:
    exporter.intern("gated")
    exporter.extern("**")
    exporter.save_pickle("model", "model.pkl", Settle().eval())
