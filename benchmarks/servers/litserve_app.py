"""Usage: litserve_app.py PORT WORKERS"""

import sys
from typing import Any

import litserve

from benchmarks.servers import inference


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self._model = inference.load_model()

    def predict(self, request: dict[str, Any]) -> dict[str, Any]:
        return inference.infer(self._model, request)


if __name__ == "__main__":
    port, workers = map(int, sys.argv[1:])
    server = litserve.LitServer(
        Api(api_path="/v2/models/model/infer"),
        accelerator="cpu",
        workers_per_device=workers,
        fast_queue=True,
    )
    server.run(host="127.0.0.1", port=port, log_level="warning", generate_client_file=False)
