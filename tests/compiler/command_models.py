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


class Pipeline:
    """It is no module, and it fails on an input that it has seen before."""

    def __init__(self):
        self.block = Block()

    def predict(self, x):
        if x.abs().max() > 1:
            raise ValueError("the input is out of range")
        return self.block(x.mul_(2))


class Printing(nn.Module):
    def forward(self, texts):
        print(texts)
        return torch.ones(1)
