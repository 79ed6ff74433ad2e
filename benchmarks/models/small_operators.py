import torch
from torch import nn


class SmallOperators(nn.Module):
    """Gated residual layers so narrow that nearly all the time goes to Python and to dispatch."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            update = layer(state)
            state = state * 0.5 + torch.tanh(update) * torch.sigmoid(state)
        return state
