"""Usage: kserve_checks.py manifests FILE | client ADDRESS AUTHORITY

What needs KServe's package. That cannot share a process with Triton's gRPC client, since both
define the same messages.
"""

import asyncio
import re
import sys
from pathlib import Path

import kserve
import kubernetes.client
import numpy as np
import yaml

PLAIN = {"str": str, "bool": bool, "int": int, "float": float, "object": object}


def check(value, kind, where):
    """Compares YAML with the classes that KServe and Kubernetes generate from their schemas."""
    if kind in PLAIN:
        assert isinstance(value, PLAIN[kind]), f"{where} must be a {kind}"
    elif listed := re.fullmatch(r"[Ll]ist\[(.*)\]", kind):
        assert isinstance(value, list), f"{where} must be a list"
        for item in value:
            check(item, listed[1], f"{where}[]")
    elif mapped := re.fullmatch(r"[Dd]ict[(\[]str, (.*)[)\]]", kind):
        for key, item in value.items():
            check(item, mapped[1], f"{where}.{key}")
    elif kind != "ResourceQuantity":
        schema = getattr(kserve.models, kind, None) or getattr(kubernetes.client, kind)
        names = {key: name for name, key in schema.attribute_map.items()}
        for key, item in value.items():
            assert key in names, f"{where} has the unknown key {key}"
            check(item, schema.openapi_types[names[key]], f"{where}.{key}")


def manifests(path):
    """Prints a line for each document: "valid", or its first fault."""
    for document in yaml.safe_load_all(Path(path).read_text()):
        group, version = document["apiVersion"].split("/")
        try:
            assert group == "serving.kserve.io", f"the group is {group}"
            check(document, version.capitalize() + document["kind"], document["kind"])
            print("valid")
        except AssertionError as error:
            print(error)


async def client(address, authority):
    direct = [("grpc.enable_http_proxy", 0)]
    async with kserve.InferenceGRPCClient(
        address, use_ssl=True, root_certificates=authority, channel_args=direct, timeout=None
    ) as server:
        assert await server.is_server_live() and await server.is_server_ready()
        assert await server.is_model_ready("double") and not await server.is_model_ready("absent")
        for data in (np.float32([1, 2]), [1.0, 2.0]):  # raw, and typed
            inputs = [kserve.InferInput("x", [2], "FP32", data)]
            response = await server.infer(kserve.InferRequest("double", inputs, request_id="r"))
            assert response.id == "r" and response.outputs[0].as_numpy().tolist() == [2, 4]
        inputs = [kserve.InferInput("prompt", [1], "BYTES", ["p"])]
        parameters = {"max_tokens": 3, "temperature": "0.5"}
        response = await server.infer(kserve.InferRequest("sample", inputs, parameters=parameters))
        assert response.outputs[0].as_numpy() == b"('p', 3, 0.5, None)"


if __name__ == "__main__":
    manifests(sys.argv[2]) if sys.argv[1] == "manifests" else asyncio.run(client(*sys.argv[2:]))
