import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(-1, 1, 8))

    def forward(self, x):
        for _ in range(40):
            x = x * 0.5 + torch.tanh(x * self.weight)
        return x


class Classifier(nn.Module):
    """Text in, with Python around the tensor code."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.calls = 0

    def forward(self, texts):
        self.calls += 1
        x = torch.tensor([[ord(c) / 100 for c in text.ljust(8)[:8]] for text in texts])
        for block in self.blocks:
            x = block(x)
        return x


class Printing(nn.Module):
    def forward(self, texts):
        print(texts)
        return torch.ones(1)
