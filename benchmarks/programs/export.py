"""Usage: export.py onnxruntime|openvino FOLDER PACKAGE INPUT NETWORK

Converts a model's network (see networks.py) in each of the peer's ordinary ways. Each file in
FOLDER is named for its set-up. A way that fails is left out, unless all of them fail.
"""

import copy
import logging
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.programs import networks, stock

# The first version of ONNX in which attention is one operator.
_ATTENTION_OPSET = 23
_DEFAULT_ONNX = "the default export.onnx"
# With padding, so that no exporter takes the mask for a constant.
_TEXTS = ["One text.", "Another text, which is longer than the first.", "A third."]


class Exporter:
    def __init__(self, package: str, input_file: str, network: str) -> None:
        model = stock.load_model(package)
        self.is_text = bool(network)
        self._module, self._shapes = model, None
        if self.is_text:
            self._module = networks.FirstOutput(getattr(model, network)).eval()
            self._example = networks.tokenize(model, _TEXTS)
            sizes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
            self._shapes = (sizes, sizes)
        else:
            self._example = (torch.from_numpy(np.load(input_file)),)

    def onnx(self, path: Path, opset: int | None = None) -> None:
        torch.onnx.export(
            self._module,
            self._example,
            path,
            dynamo=True,
            dynamic_shapes=self._shapes,
            opset_version=opset,
            external_data=False,
            verbose=False,
        )

    def onnx_with_attention(self, path: Path) -> None:
        self.onnx(path, _ATTENTION_OPSET)

    def onnx_with_fusions(self, path: Path) -> None:
        import onnx_ir
        from onnxscript.rewriter.ort_fusions import optimize_for_ort

        fused, _ = optimize_for_ort(onnx_ir.load(path.with_name(_DEFAULT_ONNX)))
        onnx_ir.save(fused, path)

    def onnx_with_transformer_optimizer(self, path: Path) -> None:
        from onnxruntime.transformers import optimizer

        # It recognises attention only as the tracing exporter writes it, from separate operators.
        module = copy.deepcopy(self._module)
        module.network.set_attn_implementation("eager")
        torch.onnx.export(
            module,
            self._example,
            path,
            dynamo=False,
            input_names=list(networks.TOKEN_INPUTS),
            dynamic_axes={name: {0: "batch", 1: "length"} for name in networks.TOKEN_INPUTS},
            opset_version=17,
        )
        config = self._module.network.config
        fused = optimizer.optimize_model(
            str(path), "bert", config.num_attention_heads, config.hidden_size
        )
        fused.save_model_to_file(str(path))

    def openvino_from_torch(self, path: Path) -> None:
        # Without `input`, every size is dynamic.
        sizes = {} if self.is_text else {"input": [list(self._example[0].shape)]}
        program = torch.export.export(self._module, self._example, dynamic_shapes=self._shapes)
        _save_openvino(program, path, **sizes)

    def openvino_from_onnx(self, path: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.onnx(Path(folder, "model.onnx"))
            _save_openvino(Path(folder, "model.onnx"), path)


def _save_openvino(source: Any, path: Path, **options: Any) -> None:
    import openvino

    openvino.save_model(openvino.convert_model(source, **options), path, compress_to_fp16=False)


def _set_ups(peer: str, exporter: Exporter) -> dict[str, Callable[[Path], None]]:
    if peer == "openvino":
        return {
            "a conversion from PyTorch.xml": exporter.openvino_from_torch,
            "a conversion from ONNX.xml": exporter.openvino_from_onnx,
        }
    for_text = {
        "the Attention operator.onnx": exporter.onnx_with_attention,
        "ONNX Script's fusions.onnx": exporter.onnx_with_fusions,
        "the transformer optimiser.onnx": exporter.onnx_with_transformer_optimizer,
    }
    return {_DEFAULT_ONNX: exporter.onnx, **(for_text if exporter.is_text else {})}


def main(peer: str, folder: str, *model: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name, export in _set_ups(peer, Exporter(*model)).items():
        try:
            with torch.no_grad():
                export(Path(folder, name))
        except Exception:
            traceback.print_exc()
            Path(folder, name).unlink(missing_ok=True)
    if not any(Path(folder).iterdir()):
        sys.exit("no way of converting the model worked")


if __name__ == "__main__":
    main(*sys.argv[1:])
