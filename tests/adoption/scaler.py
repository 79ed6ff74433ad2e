"""The packaged model."""

import torch


class Scaler(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1.0, 2.0, 3.0, 4.0]))

    def forward(self, rows, offset=0.0):
        return rows * self.weight + offset

    def describe(self):
        return "a scaler"
