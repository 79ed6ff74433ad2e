"""A model's network is the part that a peer takes over. The Python around it stays the same.

For a model of tensors it is the whole model. For a model of text it is the attribute that holds a
module from transformers, which takes tokens and their mask.
"""

from typing import Any

import torch
from torch import nn

TOKEN_INPUTS = ("input_ids", "attention_mask")


class FirstOutput(nn.Module):
    """Gives a module from transformers the plain signature that exporters need."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.network(input_ids=input_ids, attention_mask=attention_mask)[0]


def tokenize(model: Any, texts: list[str]) -> tuple[torch.Tensor, ...]:
    tokens = model.tokenizer(texts, padding=True, return_tensors="pt")
    return tuple(tokens[name] for name in TOKEN_INPUTS)
