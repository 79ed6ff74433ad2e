"""Never imports numpy, whose C code then imports its own parts through this module's importer."""

import torch


class Centre(torch.nn.Module):
    def forward(self, x):
        array = x.numpy()
        assert str(array.dtype) == "float32"
        assert repr(array).startswith("array(")
        return x - float(array.mean()) + float(array.max())
