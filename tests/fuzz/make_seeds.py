"""Writes the inputs that a fuzzer starts from. They are small, so that it runs quickly.

Usage: make_seeds.py TARGET FOLDER
"""

import gzip
import io
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import warnings
import zipfile
import zlib
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]


def zstd(data, *options):
    return subprocess.run(["zstd", *options], input=data, capture_output=True, check=True).stdout


def zstd_raw(data):
    """A frame of one raw block with no checksum, so that any change to `data` gets through."""
    return b"\x28\xb5\x2f\xfd\x00\x38" + struct.pack("<I", len(data) << 3 | 1)[:3] + data


def libraries(work):
    """The loader's fixtures, with each kind of hash, version and relocation table."""
    fixtures = TESTS / "loader" / "fixtures"
    provider = ["provider.c", "-Wl,--version-script=provider.map"]
    builds = [
        [*provider, "-Wl,--hash-style=gnu,-z,max-page-size=0x10000,-z,norelro"],
        [*provider, "-Wl,--hash-style=sysv,-z,norelro,-z,pack-relative-relocs,-Bsymbolic"],
        ["consumer.c", "foreign_tls.c", work / "lib/libseed0.so", "-Wl,-z,now,-z,norelro"],
        ["node.c", "-Wl,-z,relro,-z,nodelete,--disable-new-dtags,-rpath,$ORIGIN/sub"],
        ["text_relocation.c", "-Wl,-z,notext,-z,norelro"],
        ["mixed_tls.c", "-Wl,-z,norelro,--enable-new-dtags,-rpath,$ORIGIN"],
        ["shared.c", "-nostdlib", "-Wl,-z,norelro"],
    ]
    (work / "lib").mkdir()
    for number, arguments in enumerate(builds):
        path = work / "lib" / f"libseed{number}.so"
        flags = ["-shared", "-fPIC", "-Os", "-D_GNU_SOURCE", '-DNAME="seed"', "-o", path]
        flags += [f"-Wl,-z,noseparate-code,-soname,{path.name}"]
        subprocess.run(["cc", *flags, *arguments], cwd=fixtures, check=True)
        yield path


def elf(work):
    for path in libraries(work):
        data = path.read_bytes()
        yield data
        # Without the sections, which only one of the parsers reads.
        table, count = struct.unpack_from("<Q16xH", data, 32)
        segments = [struct.unpack_from("<8xQ16xQ", data, table + 56 * i) for i in range(count)]
        yield data[: max(offset + size for offset, size in segments)]


def linking(work):
    return elf(work)


def ld_cache(work):
    list(libraries(work))
    (work / "etc").mkdir()
    (work / "etc" / "ld.so.conf").write_text("/lib\n")
    ldconfig = shutil.which("ldconfig", path=os.environ["PATH"] + ":/sbin")
    for layout in ("new", "compat", "old"):
        subprocess.run([ldconfig, "-r", work, "-X", "-c", layout], check=True)
        yield (work / "etc" / "ld.so.cache").read_bytes()


def small_zip(names, method, wide=False):
    """With no checksums, as torch can write it, so that a change to the data gets through."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as out:
        for name in names:
            with out.open(name, "w", force_zip64=wide) as member:
                member.write(b"little" if name.endswith("byteorder") else b"\x80\x02a\nb\r\n.")
        for member in out.infolist():
            member.CRC = 0
    return file.getvalue()


def archive(work):
    sys.path.insert(0, str(TESTS / "packages"))
    import make_bad_files
    import make_models as models

    models.package_exporter._gate_torchscript_serialization = False
    mlp = models.networks.Mlp().eval()
    models.package(work / "mlp.pt", mlp)
    models.package(work / "hybrid.pt", models.networks.Hybrid(models.script(mlp)))
    models.save_script(work / "scripted.pt", models.script(mlp))
    models.make_other_forms(work)
    make_bad_files.make(work)
    files = [path.read_bytes() for path in sorted(work.iterdir()) if path.is_file()]
    yield from (data for data in files if len(data) <= 16384)
    yield zstd((work / "mlp.pt").read_bytes())

    for names in (
        ["m/.data/extern_modules", "m/.data/version", "m/.data/0.storage", "m/a/b", "m/byteorder"],
        ["constants.pkl", "version", "data.pkl", "data/0"],
        ["m/archive_format", "m/models/model.json", "m/data/weights/0"],
    ):
        for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
            yield small_zip(names, method)
        yield zstd_raw(small_zip(names, zipfile.ZIP_STORED))
        # This puts every size and offset into the 64-bit fields.
        limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 0
        yield small_zip(names, zipfile.ZIP_DEFLATED, wide=True)
        zipfile.ZIP64_LIMIT = limit


def npy(work):
    import numpy as np

    grid = np.arange(6).reshape(2, 3)
    codes = ["?", "i1", ">i2", "u4", "i8", "f2", ">f4", "f8", ">c8", "c16", "S2", ">U1"]
    arrays = [grid.astype(code) for code in codes]
    arrays += [np.asfortranarray(grid), np.array(1.5), np.zeros((2, 0)), np.array(["é", "猫😀"])]
    arrays += [np.asfortranarray(grid.astype("U2")), np.zeros(1, "i1,f4"), np.zeros(1, "M8[s]")]
    for number, array in enumerate(arrays):
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version=(1 + number % 3, 0))
        yield file.getvalue()


def tensor(name, datatype, shape, data=None, **parameters):
    entry = {"name": name, "datatype": datatype, "shape": shape}
    return entry | ({"parameters": parameters} if parameters else {"data": data})


TENSORS = [
    tensor("x", "FP32", [2, 2], [[1, 2.5], [-0.0, 1e-40]]),
    tensor("y", "FP64", [3], [float("nan"), float("-inf"), 10**20]),
    tensor("text", "BYTES", [1, 2], ['a"\n', "猫\u2028"]),
    tensor("flags", "BOOL", [2], [True, 0]),
    tensor("none", "INT64", [2, 0], []),
    *(tensor(name, name, [2], [1, 100.0]) for name in ("FP16", "BF16", "INT8", "UINT64")),
]


def post(body, *headers):
    if "Transfer-Encoding: chunked" not in headers:
        headers += (f"Content-Length: {len(body)}",)
    lines = ["POST /v2/models/a%20b/versions/1/infer?x HTTP/1.1", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def request(work):
    yield from (json.dumps({"inputs": [entry]}).encode() for entry in TENSORS)
    outputs = [{"name": "x", "parameters": {"binary_data": True}}]
    options = {"id": "7", "outputs": outputs, "parameters": {"binary_data_output": False}}
    body = json.dumps({"inputs": TENSORS[:2], **options}).encode()
    yield body
    named = [tensor(name, "FP32", [1, 2], [1, 2]) for name in ("INPUT__1", "rows.0", "dict.a")]
    named.append(
        tensor("texts", "BYTES", [1], ["/9g="]) | {"parameters": {"content_type": "base64"}}
    )
    classes = [{"name": "OUTPUT__0", "parameters": {"classification": 2}}]
    yield json.dumps({"inputs": named, "outputs": classes, "parameters": {"count": 1}}).encode()
    for datatype, data in (("FP16", bytes(4)), ("BOOL", b"\0\1"), ("BYTES", b"\1\0\0\0a\0\0\0\0")):
        entries = [tensor("x", datatype, [2], binary_data_size=len(data))]
        entries += [tensor("y", "FP32", [1], binary_data_size=4)]
        head = json.dumps({"inputs": entries}).encode()
        yield head + b"\0" + data + bytes(4)
        yield post(head + data + bytes(4), f"Inference-Header-Content-Length: {len(head)}")

    yield post(body, "Expect: 100-continue", "Authorization: Bearer a", "Connection: close")
    chunks = b"5;a=b\r\n%s\r\n%x\r\n%s\r\n0\r\nA: b\r\n\r\n" % (body[:5], len(body) - 5, body[5:])
    probe = b"GET http://a/v2/health/ready HTTP/1.0\r\nAccept-Encoding: zstd;q=0, gzip\r\n\r\n"
    yield post(chunks, "Transfer-Encoding: chunked") + b"\r\n" + probe
    for coding, data in (
        ("gzip", gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress(body)),
        ("zstd", zstd(body, "--no-check")),
        ("zstd", zstd_raw(body)),
    ):
        yield post(data, f"Content-Encoding: {coding}")


def generate(work):
    for body in (
        {"text_input": "a\n猫", "parameters": {"stream": False, "count": 3, "timeout": 10}},
        {"x": [[1, 2.5], [3, 4]], "texts": ["a", {"b64": "/9g="}], "id": 7, "scale": "0.5"},
        {"rows": [[1], [2]], "more": {"a": [None, True, 1e3]}, "blob": {"b64": "YQ"}},
        {"model": "m", "input": ["a", "b"], "encoding_format": "base64", "dimensions": 2},
        {"model": "m", "input": "a", "encoding_format": "float", "user": "u", "prompt_name": "q"},
    ):
        yield json.dumps(body).encode()


def field(number, value):
    """One field of Protocol Buffers, whose number, size or value must be below 128."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def grpc(work):
    def entry(number, key, value):
        return field(number, field(1, key) + field(2, value))

    def tensor(name, datatype, more=b""):
        return field(5, field(1, name) + field(2, datatype) + field(3, b"\1\2") + more)

    head = field(1, b"model") + field(2, b"1") + field(3, b"id") + entry(4, b"count", field(2, 3))
    for datatype, number, data in (
        (b"BOOL", 1, b"\0\1"),
        (b"INT8", 2, b"\1\x7f"),
        (b"INT64", 3, b"\1" + b"\xff" * 9 + b"\1"),
        (b"UINT16", 4, b"\1\xff\1"),
        (b"UINT64", 5, b"\1\2"),
        (b"FP32", 6, struct.pack("<2f", 1, 2)),
        (b"FP64", 7, struct.pack("<2d", 1, 2)),
    ):
        yield head + tensor(b"x", datatype, field(5, field(number, data)))
    base64 = entry(4, b"content_type", field(3, b"base64"))
    yield head + tensor(b"texts", b"BYTES", base64 + field(5, field(8, b"YQ==") * 2))
    classes = field(6, field(1, b"x") + entry(2, b"classification", field(2, 1)))
    raws = field(7, bytes(4)) + field(7, b"\1\0\0\0a\0\0\0\0")
    yield head + tensor(b"x", b"FP16") + tensor(b"texts", b"BYTES") + classes + raws


def config(work):
    signature = [{"name": "x", "datatype": "FP32", "shape": [-1, 4], "optional": True}]
    for settings in (
        {"pickle": "model/model.pkl", "method": "predict", "eval": True, "python": "python3"},
        {"request_timeout": 1.5, "load_timeout": 60, "versions": 2},
        {"batching": {"max_batch_size": 8, "max_wait_ms": 2}},
        {"inputs": signature, "outputs": signature, "warmup": True},
        {"inputs": signature, "warmup": [{"inputs": TENSORS[:3]}, False]},
    ):
        yield json.dumps(settings).encode()


def main(target, folder):
    warnings.simplefilter("ignore")
    makers = (archive, config, elf, generate, grpc, ld_cache, linking, npy, request)
    make = {f.__name__: f for f in makers}[target]
    with tempfile.TemporaryDirectory() as work:
        for number, seed in enumerate(make(Path(work))):
            Path(folder, f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
