"""Reads and checks a config.pbtxt, and translates it for server/repository/triton.cpp."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from ..archives import TRITON_RECORD, Archive
from ..errors import PackageError
from ..hub import library

Config = dict[str, Any]

_FILE = "config.pbtxt"
_PLATFORMS = {"pytorch_libtorch": "pytorch"}
_DEFAULT_FILES = {"python": "model.py", "pytorch": "model.pt"}
_EVERY_VERSION = 2**31


def _refuse(where: str, what: str) -> NoReturn:
    raise PackageError(
        f"{where} has {what}, which pyplex does not support. See docs/reference/triton.md"
    )


def parse(text: bytes, where: str) -> Config:
    """`where` names the file in messages."""
    text_format = library("google.protobuf.text_format", where)
    from . import schema

    message, fault = schema.model_config()(), None
    try:
        text_format.Parse(text.decode("utf-8-sig"), message)
    except (text_format.ParseError, UnicodeError, RecursionError) as error:
        fault = error
    # Parsing stops inside a refused message, but by then the message is set.
    for name in schema.refused_in(message):
        _refuse(where, name)
    if fault:
        raise PackageError(f"cannot parse {where}: {fault}")
    try:
        config = schema.as_dict(message)
    except KeyError as error:
        raise PackageError(f"cannot parse {where}: an enum has no value {error}") from None

    config["backend"] = config["backend"] or _PLATFORMS.get(config["platform"], "")
    if config["backend"] not in _DEFAULT_FILES and (config["backend"] or config["platform"]):
        _refuse(where, f"the backend '{config['backend'] or config['platform']}'")
    if config["runtime"].endswith(".py"):
        _refuse(where, f"the runtime '{config['runtime']}'")
    config.setdefault("version_policy", {})
    config["version_policy"] = config["version_policy"] or {"latest": {"num_versions": 1}}
    return config


def read(archive: Archive, backend: str, file: str = "") -> Config:
    """The configuration of a loaded model, with what Triton fills in, and with its "version"."""
    place = f"model/1/{file}"
    if TRITON_RECORD in archive.extents:
        place = archive.read(TRITON_RECORD).decode(errors="backslashreplace")
    name, version, file = place.split("/")
    where = f"the {_FILE} of {archive.name}"
    config = parse(archive.read_all([_FILE]).get(_FILE, b""), where)

    config["name"], config["version"] = config["name"] or name, version
    config["backend"] = config["backend"] or backend
    wanted = config["default_model_filename"] or _DEFAULT_FILES[config["backend"]]
    if (config["backend"], wanted) != (backend, file) and _FILE in archive.extents:
        raise PackageError(
            f"{where} asks for {wanted} and the backend {config['backend']}, "
            f"but the model there is {file}, for the backend {backend}"
        )
    config["default_model_filename"] = file
    if "EXECUTION_ENV_PATH" in config["parameters"]:
        archive.warn(
            f"{where} has EXECUTION_ENV_PATH, which is not used. Unpack that environment, and name "
            'it with --python, or as "python" in a pyplex.json'
        )
    if any(group["kind"] == "KIND_GPU" for group in config["instance_group"]):
        archive.warn(f"{where} has KIND_GPU, but instance_group does not choose pyplex's device")
    if not config["instance_group"]:
        config["instance_group"] = [
            {"name": config["name"], "kind": "KIND_CPU", "count": 1, "gpus": []}
        ]
    return config


def check(config: Config, model: str) -> None:
    """For a configuration that the model has had its chance to complete."""
    where = f"the {_FILE} of {model}"
    if config.get("model_transaction_policy", {}).get("decoupled"):
        _refuse(where, "a decoupled model_transaction_policy")
    if config["max_batch_size"] < 0:
        raise PackageError(f"{where} has a negative max_batch_size")
    if not config["output"]:
        raise PackageError(f"{where} is missing, or has no output")
    unsupported = ["is_shape_tensor", "is_non_linear_format_io"]
    if config["backend"] == "pytorch":
        unsupported.append("allow_ragged_batch")
    for kind in ("input", "output"):
        names = [tensor["name"] for tensor in config[kind]]
        for tensor in config[kind]:
            what = f"the {kind} '{tensor['name']}'"
            for flag in filter(tensor.get, unsupported):
                _refuse(where, f"{flag} on {what}")
            if not tensor["name"] or names.count(tensor["name"]) > 1:
                raise PackageError(f"in {where}, each {kind} needs a name of its own")
            if tensor["data_type"] == "TYPE_INVALID":
                raise PackageError(f"in {where}, {what} has no data_type")
            if any(size < -1 for size in tensor["dims"]):
                raise PackageError(f"in {where}, {what} has a size below -1")
            if "reshape" in tensor and tensor["reshape"]["shape"].count(-1) != tensor["dims"].count(
                -1
            ):
                raise PackageError(f"in {where}, the reshape of {what} does not match its dims")


def shape_of(tensor: Config, config: Config) -> list[int]:
    """As a client sees it."""
    return [-1] * (config["max_batch_size"] > 0) + tensor["dims"]


def served_versions(text: bytes, path: bytes) -> str:
    """The version policy, as the text of a pyplex.json."""
    where = path.decode(errors="backslashreplace")
    policy = parse(text, where)["version_policy"]
    if "specific" in policy:
        return json.dumps({"versions": policy["specific"]["versions"]})
    count = policy["latest"]["num_versions"] if "latest" in policy else _EVERY_VERSION
    return json.dumps({"versions": count})


def served_settings(config: Config) -> str:
    """The inputs and the batching, as the text of a pyplex.json."""
    inputs = [
        {
            "name": tensor["name"],
            "datatype": tensor["data_type"].removeprefix("TYPE_").replace("STRING", "BYTES"),
            "shape": shape_of(tensor, config),
            "optional": tensor.get("optional", False),
        }
        for tensor in config["input"]
    ]
    settings: Config = {"inputs": inputs}
    if "dynamic_batching" in config and config["max_batch_size"] > 1:
        settings["batching"] = {
            "max_batch_size": config["max_batch_size"],
            "max_wait_ms": config["dynamic_batching"].get("max_queue_delay_microseconds", 0) / 1000,
        }
    return json.dumps(settings)
