"""Cases for PyPI's wheels. Each imports its own library, so that the order is the test's."""

import importlib
import io
import os
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from pathlib import Path

import numpy as np
from helpers import FOLDER, on_threads, raised, rounded

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film", "##s"]
TEXTS = ["A good film", "bad films", "a naïve film"]


def _image():
    return np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)


def scipy():
    from scipy import fft, integrate, linalg, optimize, sparse, spatial, special

    points = np.random.default_rng(0).normal(size=(50, 4))
    return [
        rounded(linalg.expm(points[:4])),
        rounded(optimize.minimize(optimize.rosen, [0.0, 0.0]).x),
        rounded(optimize.linprog([-1, -2], A_ub=[[1, 1]], b_ub=[4]).x),
        round(integrate.quad(special.erf, 0, 1)[0], 6),
        rounded(fft.dct(points, workers=2)[0]),
        rounded(sparse.csr_array(points) @ points[0]),
        raised(spatial.ConvexHull, np.zeros((4, 2))),
    ]


def pandas():
    import pandas as pd

    table = pd.read_csv(
        io.StringIO("key,day,value\na,2020-01-01,1\nb,2020-01-02,2\na,2020-02-01,4")
    )
    table["month"] = pd.to_datetime(table["day"]).dt.month
    table["mean"] = table["value"].rolling(2).mean()
    return [table.to_json(), table.groupby("key")["value"].sum().to_json()]


def scikit_learn():
    from sklearn.cluster import KMeans
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.svm import SVC

    points = np.random.default_rng(0).normal(size=(120, 3))
    labels = points.sum(axis=1) > 0
    return [
        rounded(KMeans(3, n_init=1, random_state=0).fit(points).cluster_centers_),
        HistGradientBoostingClassifier(max_iter=3).fit(points, labels).score(points, labels),
        SVC().fit(points, labels).score(points, labels),
    ]


def pillow():
    from PIL import Image

    def round_trip(number):
        file = io.BytesIO()
        Image.fromarray(_image()).resize((32, 32)).save(
            file, ["PNG", "JPEG", "WEBP", "TIFF"][number]
        )
        return zlib.crc32(Image.open(file).tobytes())

    return [on_threads(round_trip), raised(Image.open, io.BytesIO(b"\xff\xd8\xff damaged"))]


def opencv():
    import cv2

    edges = cv2.Canny(cv2.GaussianBlur(cv2.resize(_image(), (640, 480)), (5, 5), 1), 20, 60)
    decoded = cv2.imdecode(cv2.imencode(".jpg", edges)[1], cv2.IMREAD_GRAYSCALE)
    return [zlib.crc32(decoded.tobytes()), raised(cv2.resize, edges, (0, 0))]


def torchvision():
    import torch
    from torchvision import ops

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    image = torch.from_numpy(_image()).permute(2, 0, 1)[None].float()
    return [
        ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5).tolist(),
        rounded(ops.roi_align(image, [boxes], 1)),
        raised(ops.nms, boxes, torch.ones(1), 0.5),
    ]


def _tokenizer():
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(WORDS)}))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def fast_tokenizer():
    tokenizer = _tokenizer()
    batches = on_threads(lambda i: [each.ids for each in tokenizer.encode_batch(TEXTS * (i + 1))])
    return [batches, raised(tokenizer.from_str, "{")]


def transformers():
    import torch
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=_tokenizer(), pad_token="[PAD]")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(WORDS), **sizes)).eval()
    outputs = model(**tokenizer(TEXTS, padding=True, return_tensors="pt"))
    return [tokenizer.is_fast, rounded(outputs.pooler_output)]


def onnxruntime():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx.parser
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        square (float[3, 3] x) => (float[3, 3] y) { product = MatMul(x, x) y = Softmax(product) }
    """)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    matrix = np.linspace(0, 1, 9, dtype=np.float32).reshape(3, 3)
    results = on_threads(lambda i: rounded(session.run(None, {"x": matrix * i})[0]))
    return [results, raised(session.run, None, {"x": matrix[:1]})]


def pyyaml():
    import yaml

    document = yaml.load("a: [1, 2.5, é]\nb: &x {c: true}\nd: *x", yaml.CSafeLoader)
    return [yaml.dump(document, Dumper=yaml.CSafeDumper), raised(yaml.load, "[", yaml.CSafeLoader)]


def cffi():
    from cffi import FFI

    ffi = FFI()
    ffi.cdef("void qsort(void*, size_t, size_t, int (*)(int*, int*)); int Py_IsInitialized(void);")
    process, numbers = ffi.dlopen(None), ffi.new("int[]", [3, 1, 2])
    process.qsort(numbers, 3, 4, ffi.callback("int(int*, int*)", lambda a, b: a[0] - b[0]))

    # builder.compile would change the working directory, which the interpreters share.
    builder, folder = FFI(), Path(tempfile.mkdtemp(dir=FOLDER))
    builder.cdef("int triple(int);")
    builder.set_source("tripler", "int triple(int x) { return 3 * x; }")
    builder.emit_c_code(str(folder / "tripler.c"))
    options = ["-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-o", "tripler.so"]
    subprocess.run([os.environ.get("CC", "cc"), "tripler.c", *options], cwd=folder, check=True)
    sys.path.append(str(folder))
    return [
        list(numbers),
        process.Py_IsInitialized(),
        importlib.import_module("tripler").lib.triple(5),
    ]


def memray():
    """It rebinds malloc and free in every library that it can find."""
    import memray

    with tempfile.TemporaryDirectory() as folder:
        with memray.Tracker(f"{folder}/trace", native_traces=True):
            sizes = on_threads(lambda _: len(bytearray(12_345_678)))
        records = memray.FileReader(f"{folder}/trace").get_allocation_records()
        return [sizes, sum(record.size == 12_345_679 for record in records)]
