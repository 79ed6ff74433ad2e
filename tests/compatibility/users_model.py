"""Frozen: see README.md. This file goes into the tests' packages."""

import torch


class Scale(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = torch.nn.Parameter(torch.tensor([float(factor)]))

    def forward(self, x):
        return x * self.factor

    def modes(self):
        return self.training, torch.is_grad_enabled()

    def shift(self, x, offset=None):
        assert not self.training and x.dtype == torch.float32
        return {"scaled": self(x), "shifted": x if offset is None else x + offset}

    def shout(self, texts: list[str]):
        if not texts:
            raise ValueError("nothing to shout")
        return [text.upper() for text in texts]

    def spin(self):
        while True:
            pass
