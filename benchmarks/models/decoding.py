import heapq
from typing import NamedTuple

import torch
from torch import nn


class Hypothesis(NamedTuple):
    score: float
    tokens: tuple[int, ...]
    row: int  # of the last step's states


class BeamSearch(nn.Module):
    """A tiny recurrent language model, under a beam search whose bookkeeping is in Python."""

    def __init__(self, vocabulary: int, width: int, beams: int, steps: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.cell = nn.GRUCell(width, width)
        self.head = nn.Linear(width, vocabulary)
        self.beams, self.steps = beams, steps

    def forward(self, prompt: torch.Tensor) -> torch.Tensor:
        """Returns the tokens of each beam, the best first."""
        beam = [Hypothesis(0.0, tuple(prompt.tolist()), 0)]
        states = self.embedding(prompt).mean(0, keepdim=True)
        for _ in range(self.steps):
            last = torch.tensor([each.tokens[-1] for each in beam])
            states = self.cell(self.embedding(last), states[[each.row for each in beam]])
            scores = self.head(states).log_softmax(1).tolist()
            candidates = []
            for row, each in enumerate(beam):
                pairs = set(zip(each.tokens, each.tokens[1:], strict=False))
                for token, score in enumerate(scores[row]):
                    if (each.tokens[-1], token) not in pairs:
                        total = each.score + score - 0.5 * each.tokens.count(token)
                        candidates.append(Hypothesis(total, (*each.tokens, token), row))
            beam = heapq.nlargest(self.beams, candidates)
        return torch.tensor([each.tokens for each in beam])
