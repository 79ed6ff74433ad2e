"""Starts the thread pools of torch, numpy, scipy and tokenizers."""

import numpy
import scipy.linalg
import tokenizers
import torch

square = numpy.eye(500)
scipy.linalg.inv(square @ square)
torch.ones(500, 500).matmul(torch.ones(500, 500))
tokenizers.Tokenizer(tokenizers.models.BPE()).encode_batch(["two words"] * 64)
