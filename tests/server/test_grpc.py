"""gRPC, through Triton's client and through messages that are put together field by field."""

import gzip
import os
import queue
import random
import resource
import select
import signal
import socket
import subprocess
import threading
import zlib
from contextlib import ExitStack, contextmanager
from functools import partial

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import PATIENCE, PYPLEX, Gate, Server, place, tensor, wait_until
from test_descriptions import BATCHED
from test_generate import HOSTILE, wait_until_it_rests
from test_tritonclient import INTEGERS, extremes
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

pytestmark = pytest.mark.grpc

Code = grpc.StatusCode
Request = service_pb2.ModelInferRequest
DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
SERVICE = "/inference.GRPCInferenceService"


def connect(server, **options):
    return triton_grpc.InferenceServerClient(server.grpc, channel_args=DIRECT, **options)


@pytest.fixture
def client(server):
    with connect(server) as client:
        yield client


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc, DIRECT) as channel:
        yield channel


@pytest.fixture
def stub(channel):
    return service_pb2_grpc.GRPCInferenceServiceStub(channel)


def make_input(name, array):
    array = np.array([str(array)], object) if not isinstance(array, np.ndarray) else array
    made = triton_grpc.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    made.set_data_from_numpy(array)
    return made


def typed(name, datatype, shape, **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents}


def with_text(model, name, value, **more):
    inputs = [typed(name, "BYTES", [1], bytes_contents=[str(value).encode()])]
    return Request(model_name=model, inputs=inputs, **more)


@contextmanager
def fails(code, words=""):
    with pytest.raises((grpc.RpcError, InferenceServerException)) as raised:
        yield
    error = raised.value
    if isinstance(error, grpc.RpcError):
        assert error.code() == code and words in error.details()
    else:
        assert error.status() == str(code) and words in error.message()


def test_it_is_off_unless_asked_for(tmp_path):
    with Server("--model-repository", tmp_path) as server:
        assert server.grpc is None


def test_a_port_that_is_taken(server, tmp_path):
    options = ["--port", "0", "--grpc-port", server.grpc.rpartition(":")[2]]
    command = [PYPLEX, "serve", "--model-repository", tmp_path, *options]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 1 and "for gRPC: Address already in use" in ended.stderr


def test_health_and_metadata(client, triton, served):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("double")
    assert not client.is_model_ready("double", "2") and not client.is_model_ready("absent")
    assert client.get_server_metadata(as_json=True) == triton.get_server_metadata()
    metadata = client.get_model_metadata(served("scores", **BATCHED), "1")
    assert (metadata.platform, metadata.versions) == ("pytorch_package", ["1"])
    for (each,), name in ((metadata.inputs, "x"), (metadata.outputs, "y")):
        assert (each.name, each.datatype, each.shape) == (name, "FP32", [-1, 3])
    with fails(Code.NOT_FOUND, "there is no model 'absent'"):
        client.get_model_metadata("absent")
    with fails(Code.UNIMPLEMENTED, "SystemSharedMemoryStatus"):
        client.get_system_shared_memory_status()


def test_the_configuration_and_statistics(client, triton, served):
    name = served("scores", **BATCHED)
    assert client.get_model_config(name, as_json=True)["config"] == {
        "name": name,
        "platform": "pytorch_package",
        "backend": "pyplex",
        "max_batch_size": 8,
        "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": ["3"]}],
        "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": ["3"]}],
        "dynamic_batching": {"max_queue_delay_microseconds": "100"},
    }
    words = client.get_model_config(served("words"), as_json=True)["config"]
    assert words["model_transaction_policy"] == {"decoupled": True}
    assert words["input"] == [
        {"name": "text", "data_type": "TYPE_STRING", "dims": ["1"]},
        {"name": "fail", "data_type": "TYPE_BOOL", "dims": ["1"], "optional": True},
    ]
    client.infer(name, [make_input("x", np.ones((2, 3), np.float32))])
    (stats,) = client.get_inference_statistics(name).model_stats
    (expected,) = triton.get_inference_statistics(name)["model_stats"]
    for key in ("name", "version", "last_inference", "inference_count", "execution_count"):
        assert getattr(stats, key) == expected[key]
    for key, total in expected["inference_stats"].items():
        own = getattr(stats.inference_stats, key)
        assert {"count": own.count, "ns": own.ns} == total


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float16", "float32", "float64"])
def test_each_datatype_comes_back_bit_for_bit(client, stub, dtype):
    array = extremes(dtype)
    result = client.infer("echo", [make_input("x", array)]).as_numpy("x")
    assert (result.dtype, result.shape, result.tobytes()) == (dtype, array.shape, array.tobytes())
    if dtype == "float16":
        return
    field = {"float32": "fp32", "float64": "fp64"}.get(dtype, dtype)
    field = field if field.endswith("64") or field == "fp32" else field.rstrip("0123456789")
    contents = {f"{field}_contents": array.ravel().tolist()}
    x = typed("x", np_to_triton_dtype(array.dtype), array.shape, **contents)
    assert stub.ModelInfer(Request(model_name="echo", inputs=[x])).raw_output_contents == [
        array.tobytes()
    ]


def test_bytes_scalars_empty_and_large_tensors(client):
    arrays = {
        "bytes": np.array([[b"\xff\0", b""]], object),
        "scalar": np.array(7),
        "empty": np.zeros((0, 3), np.float32),
        "brain": np.ones(3, ml_dtypes.bfloat16),
        "large": np.arange(3 << 20, dtype=np.float32),
    }
    result = client.infer("echo", [make_input(*each) for each in arrays.items()], request_id="r1")
    assert (result.get_response().id, result.get_response().model_version) == ("r1", "1")
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)


def test_raw_and_typed_contents_mix(stub):
    inputs = [
        typed("b", "FP32", [1], fp32_contents=[2]),
        {"name": "a", "datatype": "FP32", "shape": [1]},
    ]
    request = Request(
        model_name="script", inputs=inputs, raw_input_contents=[np.float32(5).tobytes()]
    )
    assert stub.ModelInfer(request).raw_output_contents == [np.float32(3).tobytes()]


@pytest.mark.parametrize(
    ("inputs", "raws", "words"),
    [
        ([typed("x", "FP32", [2], fp32_contents=[1])], [], "do not have 2 elements"),
        ([typed("x", "FP32", [1], fp32_contents=[1, 2])], [], "do not have 1 elements"),
        ([typed("x", "FP32", [2**31])], [], "do not have"),
        ([typed("x", "FP32", [1], fp64_contents=[1])], [], "belong in fp32_contents"),
        ([typed("x", "FP16", [1], fp32_contents=[1])], [], "belong in raw_input_contents"),
        ([typed("x", "INT8", [2], int_contents=[0, 128])], [], "element 1 does not fit"),
        ([typed("x", "FP32", [-1])], [], "negative"),
        ([typed("x", "FP32", [1] * 33)], [], "32 dimensions"),
        ([typed("x", "FP32", [2**32, 2**32])], [], "beyond the limit"),
        ([typed("x", "FP7", [1])], [], "must be one of"),
        ([typed("x", "FP32", [1])], [bytes(3)], "is 3, not 4"),
        ([typed("x", "FP32", [1], fp32_contents=[1])], [bytes(4)] * 2, "has 2 entries"),
        ([typed("x", "FP32", [0])] * 2, [], "named twice"),
        ([{}] * 4097, [], "more than 4096 inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_inputs(stub, inputs, raws, words):
    with fails(Code.INVALID_ARGUMENT, words):
        stub.ModelInfer(Request(model_name="echo", inputs=inputs, raw_input_contents=raws))


def test_parameters_classes_and_warnings(client, served):
    parameters = {"max_tokens": 3, "temperature": 0.5, "stop": ".", "other": True}
    result = client.infer(served("sample"), [make_input("prompt", "p")], parameters=parameters)
    assert result.as_numpy("output_0") == b"('p', 3, 0.5, ['.'])"
    assert "'other'" in result.get_response().parameters["warning"].string_param
    x = make_input("x", np.float32([[1, 3, 2]]))
    wanted = triton_grpc.InferRequestedOutput("y", class_count=1)
    result = client.infer(served("scores", **BATCHED), [x], outputs=[wanted], priority=1)
    assert result.as_numpy("y").tolist() == [[b"3.000000:1:bee"]]
    with fails(Code.INVALID_ARGUMENT, "sequence"):
        client.infer("double", [x], sequence_id=1, sequence_start=True)
    x.set_shared_memory("region", 12)
    with fails(Code.INVALID_ARGUMENT, "shared memory"):
        client.infer("double", [x])


def test_a_failure_is_text_and_is_counted_and_logged(server, client):
    series = 'pyplex_inference_requests_total{code="500",model="fail"}'
    before = server.metric(series)
    with fails(Code.INTERNAL, "ValueError: " + HOSTILE.replace("\0", "?")):
        client.infer("fail", [make_input("text", HOSTILE)], headers={"x-request-id": "traced"})
    assert server.wait_for("inference", request_id="traced")["error"] == f"ValueError: {HOSTILE}"
    with fails(Code.INTERNAL, "ValueError: 猫猫"):
        client.infer("fail", [make_input("text", "猫" * 5000)])
    assert server.metric(series) == before + 2


def test_deadlines_and_cancelling(server, stub, configured, tmp_path):
    name, gate = configured(method="wait", request_timeout=PATIENCE), Gate(tmp_path / "shut")
    call = stub.ModelInfer.future(with_text(name, "gate", gate.path))
    gate.wait_until_reached()
    call.cancel()
    server.wait_for("inference", model=name, status=499)
    with fails(Code.DEADLINE_EXCEEDED, "(its timeout)"):
        stub.ModelInfer(
            with_text(name, "gate", gate.path, parameters={"timeout": {"int64_param": 50000}})
        )
    with fails(Code.DEADLINE_EXCEEDED):
        stub.ModelInfer(with_text(name, "gate", gate.path), timeout=0.05)
    wait_until(lambda: server.metric("pyplex_requests_in_flight") == 0)


def test_the_repository(client, channel, configured):
    name = configured(method="echo")
    entry = {"name": name, "version": "1", "state": "READY"}
    assert entry in client.get_model_repository_index(as_json=True)["models"]
    client.unload_model(name)
    assert not client.is_model_ready(name)
    client.load_model(name)
    assert client.is_model_ready(name)
    with fails(Code.INVALID_ARGUMENT, "a model is code"):
        client.load_model(name, config="{}")
    # KServe's form has the name in the first field, and a response that says "done".
    named = bytes([0x0A, len(name)]) + name.encode()
    assert channel.unary_unary(f"{SERVICE}/RepositoryModelUnload")(named) == named + b"\x10\x01"
    assert not client.is_model_ready(name)


def test_a_stream_answers_ordinary_models_in_order(stub, tmp_path):
    gate, count = Gate(tmp_path / "gate"), 300

    def requests():
        yield with_text("wait", "gate", gate.path, id="slow")
        yield Request(model_name="absent", id="absent")
        for number in range(count):
            if number == 100:
                gate.open()
            x = typed("x", "FP32", [1], fp32_contents=[number])
            yield Request(model_name="double", id=str(number), inputs=[x])

    slow, absent, *rest = stub.ModelStreamInfer(requests())
    assert slow.infer_response.id == "slow" and not slow.error_message
    assert slow.infer_response.parameters["triton_final_response"].bool_param
    assert absent.infer_response.id == "absent" and "no model" in absent.error_message
    assert [each.infer_response.raw_output_contents[0] for each in rest] == [
        np.float32(2 * number).tobytes() for number in range(count)
    ]


def test_a_generator_streams(client, served):
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result))

    def take():
        answer = answers.get(timeout=PATIENCE)
        final = answer.get_response().parameters["triton_final_response"].bool_param
        return answer.as_numpy("output_0"), final

    words = [make_input("text", "a|b")]
    client.async_stream_infer(served("words"), words, enable_empty_final_response=True)
    assert [take() for _ in range(3)] == [(b"a", False), (b"b", False), (None, True)]
    client.async_stream_infer(served("words"), words, parameters={"fail": True})
    assert [take() for _ in range(2)] == [(b"a", False), (b"b", False)]
    assert answers.get(timeout=PATIENCE).message() == "ValueError: a|b"
    client.async_stream_infer(served("words"), words)
    client.stop_stream()
    assert answers.qsize() == 2


def test_a_slow_reader_rests_the_generator_and_leaving_closes_it(server, stub, served, tmp_path):
    note = tmp_path / "note"
    request = with_text(
        served("endless"), "note", note, parameters={"size": {"int64_param": 1 << 20}}
    )
    call = stub.ModelStreamInfer(iter([request]))
    next(call)
    assert wait_until_it_rests(note) < 100
    assert server.infer("double", tensor("x", [1])).outputs() == {"output_0": [2]}
    call.cancel()
    wait_until(note.with_suffix(".closed").exists)
    wait_until(lambda: server.metric(("pyplex_open_streams", "pyplex_requests_in_flight")) == 0)


@pytest.fixture
def choose():
    seed = int(os.environ.get("PYPLEX_TEST_SEED", "1"))
    print("seed", seed)
    return random.Random(seed)


def damaged_requests(choose, count):
    """Requests for the model "echo", with up to two faults each. Some are compressed."""
    inputs = [
        typed("a", "INT16", [1, 2], int_contents=[-1, 2]),
        typed("b", "BYTES", [1], bytes_contents=[b"text"]),
        {"name": "c", "datatype": "FP32", "shape": [2]},
    ]
    outputs = [{"name": "c", "parameters": {"classification": {"int64_param": 1}}}]
    parameters = {"priority": {"uint64_param": 1}, "note": {"string_param": "n"}}
    good = Request(
        id="i", inputs=inputs, outputs=outputs, parameters=parameters, raw_input_contents=[bytes(8)]
    ).SerializeToString(deterministic=True)

    def damaged(message, faults):
        message = bytearray(message)
        for _ in range(choose.randrange(faults + 1)):
            at = choose.randrange(len(message))
            message[at : at + choose.randrange(3)] = choose.randbytes(choose.randrange(3))
        return bytes(message)

    for _ in range(count):
        message = b"\x0a\x04echo" + damaged(good, 2)
        # The server knows a compressed message by its first byte, so these need no flag.
        compress = choose.choice([None, None, partial(gzip.compress, mtime=0), zlib.compress])
        yield damaged(compress(message), 1) if compress else message


def test_seeded_messages(server, channel, choose):
    """Damaged requests get an answer or a client's error, and leave nothing behind."""
    others = ["ModelMetadata", "ModelConfig", "ModelStatistics", "RepositoryIndex"]
    codes = set()
    for message in damaged_requests(choose, 500):
        method = choose.choice(["ModelInfer"] * 6 + others)
        try:
            answer = channel.unary_unary(f"{SERVICE}/{method}")(message)
            getattr(service_pb2, f"{method}Response").FromString(answer)
            codes.add(Code.OK)
        except grpc.RpcError as error:
            codes.add(error.code())
    assert (
        {Code.OK, Code.INVALID_ARGUMENT}
        <= codes
        <= {Code.OK, Code.INVALID_ARGUMENT, Code.NOT_FOUND}
    )
    assert server.metric(("pyplex_requests_in_flight", "pyplex_request_body_bytes")) == 0
    assert not server.events("internal_error")


def test_seeded_streams(server, channel, choose):
    """Each damaged request in a stream gets one answer, and a client may leave at any point."""
    stream = channel.stream_stream(
        f"{SERVICE}/ModelStreamInfer",
        response_deserializer=service_pb2.ModelStreamInferResponse.FromString,
    )
    failed = set()
    for _ in range(20):
        messages = list(damaged_requests(choose, choose.randrange(1, 200)))
        answers = list(stream(iter(messages)))
        assert len(answers) == len(messages)
        failed |= {bool(answer.error_message) for answer in answers}
        left = stream(iter(messages))
        for _ in range(choose.randrange(len(messages))):
            next(left)
        left.cancel()
    assert failed == {False, True}
    held = ("pyplex_requests_in_flight", "pyplex_request_body_bytes")
    wait_until(lambda: server.metric(held) == 0)
    assert not server.events("internal_error")


def test_the_token_the_limits_and_a_drain(files, tmp_path, background):
    gate, token = Gate(tmp_path / "gate"), {"authorization": "Bearer secret"}
    place(files / "methods.pt", tmp_path / "models/wait.pt", method="wait")
    place(files / "methods.pt", tmp_path / "models/echo.pt", method="echo")
    options = ["--model-repository", tmp_path / "models", "-n", 1, "--grpc-port", 0]
    options += ["--max-body-mib", 1, "--max-queue", 0]
    with (
        Server(*options, environment={"PYPLEX_TOKEN": "secret"}) as server,
        connect(server) as client,
        grpc.insecure_channel(server.grpc, DIRECT) as channel,
    ):
        small, large = ([make_input("x", np.zeros(size, np.uint8))] for size in (9999, 1 << 20))
        assert client.is_server_ready() and client.is_model_ready("echo")
        for headers in (None, {"authorization": "Bearer wrong"}):
            with fails(Code.UNAUTHENTICATED):
                client.infer("echo", small, headers=headers)
        with fails(Code.PERMISSION_DENIED, "--allow-load"):
            client.unload_model("echo", headers=token)
        for coding in (None, "gzip", "deflate"):
            result = client.infer("echo", small, headers=token, compression_algorithm=coding)
            assert result.as_numpy("x").size == 9999
            with fails(Code.RESOURCE_EXHAUSTED, "--max-body-mib" if coding else "larger than max"):
                client.infer("echo", large, headers=token, compression_algorithm=coding)

        counts = {"OK": 5, "UNAUTHENTICATED": 2, "PERMISSION_DENIED": 1, "RESOURCE_EXHAUSTED": 2}
        lines = {f'pyplex_grpc_calls_total{{status="{key}"}} {n}' for key, n in counts.items()}
        wait_until(
            lambda: lines <= set(server.get("/metrics", headers=token).body.decode().splitlines())
        )

        health = health_pb2_grpc.HealthStub(channel)
        answer = health_pb2.HealthCheckResponse
        assert health.Check(health_pb2.HealthCheckRequest()).status == answer.SERVING
        with fails(Code.NOT_FOUND):
            health.Check(health_pb2.HealthCheckRequest(service="other"))
        watch = health.Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == answer.SERVING

        over = threading.Event()
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        idle = stub.ModelStreamInfer(
            iter(lambda: over.wait(PATIENCE), True), metadata=token.items()
        )
        held = background.submit(
            client.infer, "wait", [make_input("gate", gate.path)], headers=token
        )
        gate.wait_until_reached()
        with fails(Code.UNAVAILABLE, "the queue is full"):
            client.infer("echo", small, headers=token)

        server.process.send_signal(signal.SIGTERM)
        assert next(watch).status == answer.NOT_SERVING
        with fails(Code.UNAVAILABLE, "stopping"):
            next(idle)
        over.set()
        gate.open()
        assert held.result().as_numpy("output_0") == b"passed"
        assert server.process.wait(PATIENCE) == 0


def test_a_call_that_sends_nothing_is_cancelled(tmp_path):
    over = threading.Event()
    with (
        Server("--model-repository", tmp_path, "--grpc-port", 0, "--idle-timeout", 1) as server,
        grpc.insecure_channel(server.grpc, DIRECT) as channel,
    ):
        silence = iter(lambda: over.wait(PATIENCE), True)
        call = channel.stream_unary(f"{SERVICE}/ModelInfer")
        with fails(Code.CANCELLED):
            call(silence, wait_for_ready=True)
        over.set()
        cancelled = 'pyplex_grpc_calls_total{status="CANCELLED"}'
        wait_until(lambda: server.metric("pyplex_grpc_calls_total") == 1)
        assert server.metric(cancelled) == 1


def is_live(server):
    """Asks on a new connection."""
    options = [*DIRECT, ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(server.grpc, options) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        try:
            return stub.ServerLive(service_pb2.ServerLiveRequest(), timeout=PATIENCE).live
        except grpc.RpcError as error:
            assert error.code() == Code.UNAVAILABLE
            return False


def open_socket(server):
    return socket.create_connection(("127.0.0.1", int(server.grpc.rpartition(":")[2])), PATIENCE)


def test_connections_beyond_the_limit_are_refused_and_leave_http_alone(tmp_path):
    command = ["sh", "-c", 'ulimit -n 100 && exec "$@"', "sh", PYPLEX]
    options = ["--model-repository", tmp_path, "--grpc-port", 0, "--idle-timeout", PATIENCE]
    with Server(*options, command=command) as server:
        with ExitStack() as stack:
            crowd = [stack.enter_context(open_socket(server)) for _ in range(200)]
            # The server greets those that it keeps.
            assert [bool(each.recv(1)) for each in crowd] == [True] * 15 + [False] * 185
            assert not is_live(server) and server.get("/v2/health/live").status == 200
            assert server.wait_for("grpc_connections_refused")["limit"] == 15
        wait_until(lambda: is_live(server))
        assert all(is_live(server) for _ in range(5))


def test_the_port_outlives_a_lack_of_descriptors(tmp_path):
    with Server("--model-repository", tmp_path, "--grpc-port", 0) as server:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        # A thread that waits to accept has already set one descriptor aside.
        with open_socket(server), open_socket(server) as waiting:
            assert not select.select([waiting], [], [], 0.2)[0]
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
            assert waiting.recv(1)
        assert is_live(server)


def test_a_connection_that_says_nothing_is_closed(tmp_path):
    with (
        Server("--model-repository", tmp_path, "--grpc-port", 0, "--idle-timeout", 1) as server,
        open_socket(server) as silent,
    ):
        silent.settimeout(60)  # Left to itself, grpc++ would wait for two minutes.
        assert silent.recv(4096)
        wait_until(lambda: not silent.recv(4096))
