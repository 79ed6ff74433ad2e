"""The model of test_growth.py. This file goes into its packages."""

import torch


class Many(torch.nn.Module):
    """It doubles its input, by way of the last of its tensors."""

    def __init__(self, count: int):
        super().__init__()
        self.weights = [torch.full((1,), float(index)) for index in range(3 - count, 3)]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.weights[-1]
