import torch
from torch import nn


class Step(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        for gate in self.gates:
            state = state * torch.sigmoid(gate(state))
        return state


class Settle(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.step = Step()

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        while state.abs().max() > 1e-6:
            state = self.step(state)
        return state
