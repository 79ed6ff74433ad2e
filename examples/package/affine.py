"""The model. Its source goes into the package, so the server need not have this file."""

import torch


class Affine(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1.0, 2.0, 3.0]))

    def forward(self, x: torch.Tensor, bias: float = 0.0) -> torch.Tensor:
        return x * self.weight + bias
