"""Models of each kind, and seeded random ones, match eager. Runs inside `pyplex python`.

PYPLEX_TEST_SEED, which the full suite sets, chooses other models.
"""

import os
import random

import pytest
import torch
from harness_for_regions import Twins, compile_whole
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("PYPLEX_TEST_SEED", "0"))


class Attention(nn.Module):
    def __init__(self, width, choose):
        super().__init__()
        self.heads = choose.choice([1, 2, 4])
        self.style = choose.choice(["plain", "causal", "masked"])
        self.project = nn.Linear(width, 3 * width, bias=choose.random() < 0.5)

    def forward(self, x):
        q, k, v = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        positions = torch.arange(x.shape[1])
        mask = (positions % 3 != 1)[None, None, None] if self.style == "masked" else None
        y = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=self.style == "causal")
        return x + y.transpose(1, 2).flatten(2)


class Product(nn.Module):
    """Its weight is stored as [input][output], and it uses a slice of it."""

    def __init__(self, width, choose):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, width + 3) / width**0.5)

    def forward(self, x):
        return torch.cat([x[..., :2], (x @ self.weight[:, 1:-2])[..., 2:]], -1)


class AlongSequence(nn.Module):
    def __init__(self, width, choose):
        super().__init__()
        dilation = choose.randint(1, 2)
        self.convolution = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)

    def forward(self, x):
        return self.convolution(x.transpose(1, 2)).transpose(1, 2)


class Network(nn.Module):
    """Convolutions, whose pixels then become a sequence."""

    def __init__(self, seed):
        super().__init__()
        choose = random.Random(seed)
        torch.manual_seed(seed)
        channels, width = choose.randint(16, 40), 4 * choose.randint(2, 12)
        self.convolutions = nn.Sequential(
            nn.Conv2d(3, channels, choose.choice([1, 3, 5]), choose.randint(1, 2), 2),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels),
            nn.MaxPool2d(2),
            nn.Conv2d(channels, width, 1),
        )
        self.convolutions[1].running_mean.normal_()
        kinds = [Attention, Attention, Product, AlongSequence]
        layers = [kind(width, choose) for kind in kinds]
        layers += [nn.LayerNorm(width), choose.choice([nn.GELU, nn.SiLU, nn.Tanh])()]
        self.layers = nn.Sequential(*choose.sample(layers, len(layers)))
        self.eval()

    def forward(self, images):
        features = self.convolutions(images)
        return features, self.layers(features.flatten(2).transpose(1, 2).contiguous())


@pytest.mark.parametrize("seed", [SEED, SEED + 1] if SEED else [0])
@torch.no_grad()
def test_a_random_network_matches_eager(seed, workshop):
    entry = compile_whole(Network(seed), [(torch.randn(2, 3, 14, 18),)], workshop)
    twins = Twins(lambda: Network(seed), entry, workshop)
    choose = random.Random(seed)
    sizes = [
        (choose.randint(1, 4), 3, choose.randint(8, 40), choose.randint(8, 40)) for _ in range(20)
    ]
    assert sum(twins.call(torch.randn(size)) for size in sizes) >= 5, twins.warnings


@torch.no_grad()
def test_an_exported_program_matches_eager(workshop):
    def load():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 6), nn.GELU()).eval()
        shapes = ({0: torch.export.Dim("batch", max=9)},)
        return torch.export.export(model, (torch.ones(2, 4),), dynamic_shapes=shapes).module()

    twins = Twins(load, compile_whole(load(), [(torch.randn(2, 4),)], workshop), workshop)
    assert twins.call(torch.randn(9, 4)), twins.warnings
    assert not twins.call(torch.randn(10, 4))


class Mixture(nn.Module):
    """It skips a mask that hides nothing, except while it is exported."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.recurrent = nn.GRU(8, 8, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.eval()

    def forward(self, x, padding):
        if not torch.compiler.is_compiling() and not padding.any():
            padding = None
        flags = x.bfloat16().sigmoid() > 0.75
        x = self.recurrent(x)[0]
        return self.attention(x, x, x, padding, need_weights=False)[0], flags


@torch.no_grad()
def test_torchs_recurrent_and_attention_layers_match_eager(workshop):
    padding = torch.zeros(2, 3, dtype=torch.bool)
    entry = compile_whole(Mixture(), [(torch.randn(2, 3, 8), padding)], workshop)
    twins = Twins(Mixture, entry, workshop)
    padding[0, 2] = True
    for _ in range(100):
        assert twins.call(torch.randn(2, 3, 8), padding), twins.warnings


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")
@torch.no_grad()
def test_a_model_on_a_gpu_matches_eager(workshop):
    def load():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64)).eval().cuda()

    example = torch.randn(2, 64, device="cuda")
    twins = Twins(load, compile_whole(load(), [(example,)], workshop), workshop)
    assert twins.call(torch.randn(5, 64, device="cuda")), twins.warnings
    with torch.cuda.stream(torch.cuda.Stream()):
        assert twins.call(torch.randn(3, 64, device="cuda"))
    assert not twins.call(torch.randn(5, 64))
