"""Code that the tests put into packages."""

from collections import namedtuple

import torch

Pair = namedtuple("Pair", ["low", "high"])


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)
        self.dropout = torch.nn.Dropout(0.5)

    def forward(self, x):
        return self.dropout(self.linear(x))

    def echo(self, **inputs):
        for value in inputs.values():
            assert not isinstance(value, torch.Tensor) or value.is_contiguous()
        return inputs

    def difference(self, a, b, scale):
        print("a line from the model")
        return Pair((a - b) * scale, b)

    def mixture(self, x):
        return (
            x.t(),
            None,
            {"pair": Pair(x.bfloat16(), x.to(torch.float8_e4m3fn)), 7: [x[0], x[:, 1]]},
            [[1, 2.5], [3, 4]],
            ["a", "naïve 😀"],
            True,
            2**40,
            b"raw",
            [],
        )

    def type_name(self, x, index):
        return f"{x.dtype} {index.dtype}"

    def clash(self):
        return {"a": {"b": 1}, "a.b": 2}

    def nothing(self):
        return None, {}

    def leave(self):
        raise SystemExit(0)
