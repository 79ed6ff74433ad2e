"""A module that a graph could not stand in for stays eager. Runs inside `pyplex python`."""

import logging
import random
import time

import numpy as np
import pytest
import torch
from _pyplex_compiler.errors import Refusal
from harness_for_regions import compile_whole
from torch import nn

CALLS = 0
SEEN = []
SIZES = {}
LOGGER = logging.getLogger("refused")


class Model(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.dropout = nn.Dropout()
        self.register_buffer("total", torch.zeros(1))
        self.history = []
        self.plain = torch.tensor(2.0)
        self.generator = np.random.default_rng(0)
        self.action = action

    def forward(self, x):
        result = self.action(self, x)
        return self.linear(result if isinstance(result, torch.Tensor) else x)


def count(model, x):
    global CALLS
    CALLS += 1


ACTIONS = {
    "it calls print": lambda m, x: print(end=""),
    "it calls time.time": lambda m, x: time.time(),
    "it calls random.random": lambda m, x: x * random.random(),
    "numpy.random": lambda m, x: x * m.generator.random(),
    "it logs": lambda m, x: LOGGER.debug("called"),
    "the size of one of its tensors": lambda m, x: x[x[:, 0] > -9],
    "it draws random numbers": lambda m, x: x + torch.rand(4),
    "--eval": lambda m, x: m.dropout(x),
    "it sets the attribute last": lambda m, x: setattr(m, "last", 1),
    "it sets the global CALLS": count,
    "self.history is": lambda m, x: m.history.append(1),
    "SEEN is": lambda m, x: SEEN.append(x),
    "it writes to self.total": lambda m, x: x + m.total.add_(1),
    "it writes to an argument": lambda m, x: x.add_(1),
    "with tolist": lambda m, x: x * m.total.tolist()[0],
    "depends on a tensor's values": lambda m, x: x if x.sum() > 0 else -x,
    "it divides integers": lambda m, x: (x.long() // (x.long() + 9)).float(),
    "as_strided": lambda m, x: x.as_strided([2, 4], [4, 1], 0),
}


@pytest.mark.parametrize("reason", ACTIONS)
def test_it_is_refused_with_the_reason(reason, workshop):
    with pytest.raises(Refusal, match=reason):
        compile_whole(Model(ACTIONS[reason]), [(torch.randn(2, 4),)], workshop)


@pytest.mark.parametrize(
    ("reason", "action"),
    [
        ("differs from eager's", lambda m, x: x + torch.compiler.is_compiling()),
        (
            "values, in <lambda>",
            lambda m, x: torch.compiler.is_compiling() or bool(x.max() < 99) or x / 99,
        ),
        ("values, in <lambda>", lambda m, x: x / float(m.plain)),
        ("SIZES", lambda m, x: torch.compiler.is_compiling() or SIZES.update(last=x.shape[0])),
    ],
)
def test_what_shows_only_after_compiling_is_refused_too(reason, action, workshop):
    with pytest.raises(Refusal, match=reason):
        compile_whole(Model(action), [(torch.randn(2, 4),)], workshop)


def test_an_argument_that_is_an_object_is_refused(workshop):
    class Takes(nn.Module):
        def forward(self, x, cache):
            return x + 1

    with pytest.raises(Refusal, match="it takes a Random"):
        compile_whole(Takes(), [(torch.ones(2), random.Random())], workshop)


def test_an_encoder_that_leaves_out_padding_is_refused(workshop):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    example = torch.randn(2, 5, 8), None, torch.zeros(2, 5, dtype=torch.bool)
    with pytest.raises(Refusal):
        compile_whole(encoder, [example], workshop)
