"""The model.py of a model for Triton's Python backend."""

from typing import Any

import torch
import triton_python_backend_utils as backend

from benchmarks.servers import inference


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._model = inference.load_model()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        example = backend.get_input_tensor_by_name(request, "input").as_numpy()
        with torch.no_grad():
            output = self._model(torch.from_numpy(example)).numpy()
        return backend.InferenceResponse([backend.Tensor("output_0", output)])
