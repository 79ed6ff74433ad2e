"""--device and --dtype on the CPU, and a GPU's failure with a stand-in for its driver."""

from harness import PYPLEX, Server, place, tensor, text

DRIVER = PYPLEX.parents[1] / "tests/gpu/fake_driver/libcuda.so.1"
THIRD = {"bfloat16": 0.333984375, "float16": 0.333251953125, "float32": 0.3333333432674408}


def test_placement_and_a_sticky_error(files, tmp_path):
    place(files / "double.pt", tmp_path / "bfloat16.pt")
    place(
        files / "double.pt",
        tmp_path / "float16.pt",
        dtype="float16",
        batching={"max_batch_size": 2},
    )
    place(files / "double.pt", tmp_path / "float32.pt", device="auto", dtype="auto")
    place(files / "methods.pt", tmp_path / "gpu.pt", method="fail_on_gpu")
    options = "--device", "cpu", "--dtype", "bfloat16", "-n", 1
    with Server("--model-repository", tmp_path, *options) as server:
        for name, third in THIRD.items():
            (output,) = server.infer(name, tensor("x", [1 / 6])).json()["outputs"]
            assert output["datatype"] == "FP32"
            assert abs(output["data"][0] - third) < 1e-7, name

        def fail(status):
            inputs = text("driver", DRIVER), tensor("status", [status], "INT64")
            assert "CUDA error" in server.infer("gpu", *inputs).error(500)
            probes = "health/live", "health/ready", "models/gpu/ready"
            return [server.get(f"/v2/{probe}") for probe in probes]

        out_of_memory, failed_assertion = 2, 710
        assert [reply.status for reply in fail(out_of_memory)] == [200] * 3
        for reply in fail(failed_assertion):
            assert "GPU 0 has failed with CUDA_ERROR_ASSERT" in reply.error(503)
        assert "restarted" in server.wait_for("python_log", level="error")["message"]


def test_a_placement_that_cannot_work_fails_the_load(server, repository, files):
    for config, message in [
        ({"device": "cuda:99"}, "cannot place a model on 'cuda:99'"),
        ({"device": ""}, "device"),
        ({"dtype": "int8"}, "float16, bfloat16, float32, float64 or auto"),
    ]:
        place(files / "double.pt", repository / "misplaced.pt", **config)
        assert message in server.load("misplaced").error(400)
    server.post("/v2/repository/models/misplaced/unload")
    for path in repository.glob("misplaced.*"):
        path.unlink()
