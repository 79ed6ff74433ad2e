"""Just enough of the Open Inference Protocol to answer the benchmark's request."""

import os
from typing import Any

import numpy as np
import torch

from benchmarks.programs import stock


def load_model() -> Any:
    return stock.load_model(os.environ["BENCHMARK_PACKAGE"])


def infer(model: Any, request: dict[str, Any]) -> dict[str, Any]:
    (given,) = request["inputs"]
    example = torch.from_numpy(np.array(given["data"], np.float32).reshape(given["shape"]))
    with torch.no_grad():
        output = model(example).numpy()
    answer = {"name": "output_0", "datatype": "FP32", "shape": output.shape}
    return {"model_name": "model", "outputs": [{**answer, "data": output.ravel().tolist()}]}
