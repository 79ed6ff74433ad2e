import torch


def load() -> object:
    return lambda x: torch.mul(x, 2)
