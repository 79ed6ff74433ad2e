"""The models for the tests of binding, generating and embedding. This file goes into packages."""

import os
from collections.abc import Iterator

import torch
from served_models import wait_at


class Clients(torch.nn.Module):
    """A configuration picks one of these."""

    def subtract(self, a, b):
        return a - b, a + b

    def rerank(self, query, docs):
        return repr((query, docs))

    def sample(
        self,
        prompt: str,
        max_tokens: int = 16,
        temperature: float = 1.0,
        stop: list[str] | None = None,
    ) -> str:
        return repr((prompt, max_tokens, temperature, stop))

    def censor(self, texts: list[str], banned: list[str]):
        return [f"{text} without {banned}" for text in texts]

    def optional(self, a=None, b=None, **more):
        return repr((a is None, b is None, sorted(more)))

    def groups(self):
        yield from (["a"], ["b"], ["c", "d"])

    def anything(self, prompt, **options):
        return repr((prompt, options))

    def detect(self, images: list[torch.Tensor]):
        return repr([image.tolist() for image in images])

    def decode(self, image: bytes, repeat: int = 1):
        return {"size": len(image), "image": image * repeat}

    def scores(self, x: torch.Tensor, offset=None):
        return x if offset is None else x + offset

    def words(self, text: str, fail: bool = False) -> Iterator[str]:
        yield from text.split("|")
        if fail:
            raise ValueError(text)

    def steps(self, count: int):
        for step in range(count):
            yield {"step": step, "half": torch.tensor([step / 2, 1.0]), "mark": "."}

    def maybe(self, text: str, stream: bool = False):
        return iter(text.split()) if stream else text.split()

    def gated(self, gate: str):
        yield "before"
        wait_at(gate)
        yield "after"

    def endless(self, note: str, size: int = 1):
        """Adds a byte to the file `note` for each item, and renames the file when it is closed."""
        try:
            while True:
                with open(note, "ab") as file:
                    file.write(b".")
                yield "x" * size
        finally:
            os.rename(note, note + ".closed")

    def embed(self, texts: list[str], scale: float = 1.0):
        vectors = torch.tensor([[len(text), text.count(" "), 0.1] for text in texts]) * scale
        return {"lengths": [len(text) for text in texts], "vectors": vectors}


class Tokenizer:
    def __call__(self, texts):
        if "untokenizable" in texts:
            raise ValueError("no such token")
        return {"input_ids": [[0, *map(len, text.split()), 1] for text in texts]}


class Counting(torch.nn.Module):
    """It has a tokenizer like Hugging Face's, and vectors of any width."""

    def __init__(self):
        super().__init__()
        self.tokenizer = Tokenizer()

    def forward(self, texts: list[str], dimensions: int = 4):
        return torch.ones(len(texts), dimensions, dtype=torch.float16)


class Features(torch.nn.Module):
    def forward(self, features: dict[str, torch.Tensor]) -> torch.Tensor:
        return features["a"] - features["b"]


class Structured(torch.nn.Module):
    def forward(self, x, extras):
        return {"sums": x.sum(1) + extras[0], "pair": (x > 0, x.double())}
