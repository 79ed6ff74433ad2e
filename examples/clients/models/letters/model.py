import torch


class Letters:
    """It stands in for an embedding model: a text's vector counts its vowels."""

    def __call__(self, texts: list[str]) -> torch.Tensor:
        return torch.tensor([[float(text.count(vowel)) for vowel in "aeiou"] for text in texts])

    def count_tokens(self, texts: list[str]) -> list[int]:
        return [len(text.split()) for text in texts]


def load() -> Letters:
    return Letters()
