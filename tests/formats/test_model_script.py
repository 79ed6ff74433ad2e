"""A model.py in the server and the commands. tests/packages/script_test.cpp has the C++ API."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from harness import Server, tensor, text, wait_until
from safetensors.torch import save_file

WEIGHTS = """
    import pathlib, torch
    from safetensors.torch import load_file

    class Net(torch.nn.Linear):
        def negated(self, x):
            return -self(x)

    def load():
        net = Net(512, 512, bias=False)
        net.load_state_dict(load_file(pathlib.Path(__file__).with_name("weights.safetensors")))
        return net.eval()
"""
ONES = [[1.0] * 512]


def with_weights(model, value=2.0):
    save_file({"weight": torch.full((512, 512), value)}, model.folder / "weights.safetensors")
    return model


def returning(model, parameters, result, annotation="", **config):
    source = f"""
        import pyplex, torch, typing
        class Found(typing.TypedDict):
            word: str
            length: int
        class Odd(pyplex.InputError): ...
        def fail(error): raise error
        def load():
            def model({parameters}){annotation and " -> " + annotation}:
                return {result}
            return model
    """
    return model({"model.py": source}, **config).load()


def test_two_methods_keep_one_copy_of_the_weights(model):
    first = with_weights(model({"model.py": WEIGHTS})).load()
    second = with_weights(model({"model.py": WEIGHTS}, method="negated")).load()
    assert first(tensor("input", ONES)).outputs()["output_0"] == [1024] * 512
    assert second(tensor("x", ONES)).outputs()["output_0"] == [-1024] * 512
    assert (first.shared_bytes(), second.shared_bytes()) == ([(4 * 512 * 512, 4)], [])


def test_two_versions_may_use_the_same_module_names(server, model):
    script = "import helper\ndef load(): return lambda: helper.NAME"
    files = {f"{n}/model.py": script for n in (1, 2)}
    both = model(files | {f"{n}/helper.py": f"NAME = 'v{n}'" for n in (1, 2)}, versions=2).load()
    answers = [server.infer(f"{both.name}/versions/{n}").outputs() for n in (1, 2)]
    assert answers == [{"output_0": ["v1"]}, {"output_0": ["v2"]}]


def test_a_reload_sees_an_edit_beside_a_file_that_was_named_by_itself(tmp_path):
    (tmp_path / "net.py").write_text("import helper\ndef load(): return lambda: helper.N")
    (tmp_path / "helper.py").write_text("N = 1")
    with Server("--model", f"m={tmp_path}/net.py", "-n", 1, "--settle-time", 0) as server:
        assert server.infer("m").outputs() == {"output_0": [1]}
        (tmp_path / "helper.py").write_text("N = 2")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.infer("m").outputs() == {"output_0": [2]})


def test_it_can_finish_a_package(model):
    from torch.package import PackageExporter

    finished = model(
        {
            "model.py": """
                import pathlib, torch.package
                def load():
                    path = pathlib.Path(__file__).with_name("model.pt")
                    parts = torch.package.PackageImporter(path).load_pickle("a", "b")
                    return lambda: parts["count"] + 1
            """
        }
    )
    with PackageExporter(finished.folder / "model.pt") as exporter:
        exporter.save_pickle("a", "b", {"count": 2})
    assert finished.load()().outputs() == {"output_0": [3]}


@pytest.mark.parametrize("kind", ["pyplex.InputError", "Odd"])
def test_bad_input_is_a_400_with_no_traceback(server, model, kind):
    picky = returning(model, "", f"fail({kind}('not a cat'))")
    assert picky().error(400) == "not a cat"
    assert not server.wait_for("inference", model=picky.name).get("traceback")


def test_it_sees_that_its_call_is_cancelled(model, tmp_path):
    source = f"""
        import pathlib, threading, time, pyplex
        def watch(is_cancelled):
            while not is_cancelled():
                time.sleep(0.01)
            pathlib.Path("{tmp_path}/seen").touch()
        def load():
            def model():
                assert not pyplex.is_cancelled()
                threading.Thread(target=watch, args=[pyplex.cancellation_check()]).start()
                pathlib.Path("{tmp_path}/begun").touch()
                while True:
                    time.sleep(0.01)
            return model
    """
    slow = model({"model.py": source}).load()
    with slow.server.connect() as connection:
        connection.request("POST", f"/v2/models/{slow.name}/infer", '{"inputs": []}')
        wait_until((tmp_path / "begun").exists)
        assert not (tmp_path / "seen").exists()
    wait_until((tmp_path / "seen").exists)


def test_its_signature_comes_from_its_annotations_and_stays(model):
    words = returning(
        model,
        "text: list[str], limit: int = 9",
        "[Found(word=w, length=len(w)) for w in text if w]",
        "list[Found]",
    )
    before = words.metadata()
    assert [each["name"] for each in before["inputs"]] == ["text", "limit"]
    assert before["outputs"] == [
        {"name": "word", "datatype": "BYTES", "shape": [-1]},
        {"name": "length", "datatype": "INT64", "shape": [-1]},
    ]
    assert words(text("text", "ab", "c")).outputs() == {"word": ["ab", "c"], "length": [2, 1]}
    nothing = words(text("text", "")).json()["outputs"]
    assert [(each["name"], each["datatype"], each["shape"]) for each in nothing] == [
        ("word", "BYTES", [0]),
        ("length", "INT64", [0]),
    ]
    assert words.metadata() == before
    assert "'txet' is not one of the model's" in words(text("txet", "a")).error(400)


@pytest.mark.parametrize(
    ("row", "names"),
    [
        ("torch.ones(2)", ["output_0"]),
        ("[{'label': w, 'score': 0.5}] * 2", ["label", "score"]),
        ("{'box': {'x': 1}, 'mask': torch.ones(2)}", ["box.x", "mask"]),
        ("(w, 0.5)", ["output_0", "output_1"]),
    ],
)
def test_output_names_do_not_depend_on_the_rows(model, row, names):
    rows = returning(model, "text: list[str]", f"[{row} for w in text]")
    for count in (1, 3):
        outputs = rows(text("text", *"abc"[:count])).json()["outputs"]
        assert [(each["name"], each["shape"][0]) for each in outputs] == [(n, count) for n in names]


def test_rows_of_different_lengths_are_refused(model):
    ragged = returning(model, "text: list[str]", "[w.split() for w in text]")
    assert "differ in length" in ragged(text("text", "a", "b c")).error(500)


def test_warming_up_uses_real_text_and_a_real_image(model):
    source = """
        import io, PIL.Image
        seen = []
        def load():
            def model(text: list[str], image: bytes):
                if not seen:
                    picture = PIL.Image.open(io.BytesIO(image)).convert("RGB")
                    seen.append(f"{len(text[0].split()) > 1} {picture.mode}")
                return seen[0]
            return model
    """
    inputs = [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in ("text", "image")]
    for config in ({}, {"inputs": inputs}):
        warm = model({"model.py": source}, warmup=True, **config).load()
        assert warm(text("text", ""), text("image", "")).outputs() == {"output_0": ["True RGB"]}


def test_a_request_beyond_the_largest_batch_is_split(model):
    sizes = returning(
        model, "x", "{'y': x * 2, 'rows': [len(x)] * len(x)}", batching={"max_batch_size": 4}
    )

    def ask(count):
        return sizes(tensor("x", list(range(count)))).outputs()

    with ThreadPoolExecutor() as threads:
        for count, outputs in zip((9, 8, 5), threads.map(ask, (9, 8, 5)), strict=True):
            assert outputs["y"] == list(range(0, 2 * count, 2))
            assert max(outputs["rows"]) == 4


def test_a_split_request_gives_what_the_whole_would_or_its_error(model):
    batching = {"max_batch_size": 2}
    total = returning(model, "x", "x.sum(0, keepdim=True)", batching=batching)
    assert total(tensor("x", [1, 2, 3])).outputs() == {"output_0": [6]}
    picky = returning(model, "x", "fail(Odd('5')) if 5 in x else x", batching=batching)
    assert picky(tensor("x", [1, 2, 3, 4, 5])).error(400) == "5"


def test_run_and_inspect(model, pyplex, tmp_path):
    script = with_weights(model({"model.py": WEIGHTS})).folder / "model.py"
    numpy.save(tmp_path / "x.npy", numpy.float32(ONES))
    pyplex("run", script, "-i", "x.npy", "-o", "y.npy")
    assert (numpy.load(tmp_path / "y.npy") == 1024).all()
    assert "model.py" in json.loads(pyplex("inspect", script, "--json").stdout).values()


def test_text_and_json_files_as_inputs(pyplex, tmp_path):
    (tmp_path / "m.py").write_text("def load(): return lambda a, b: [len(w) * b for w in a]")
    (tmp_path / "a.txt").write_bytes("\ufeffé\r\nabc\r\n".encode())
    (tmp_path / "b.json").write_text("2")
    pyplex("run", "m.py", "-i", "a.txt", "-i", "b=b.json", "-o", "y.npy")
    assert numpy.load(tmp_path / "y.npy").tolist() == [2, 6]
    pyplex("bench", "m.py", "-i", "a.txt", "-i", "b.json", "-n", 1, "--seconds", 0.1)


@pytest.mark.full
def test_optimize(model, pyplex, tmp_path):
    folder = with_weights(model({"model.py": WEIGHTS})).folder
    numpy.save(tmp_path / "x.npy", numpy.float32(ONES))
    pyplex("optimize", folder, "-i", "x.npy", "-o", "fast.pt")
    (folder / "weights.safetensors").unlink()
    pyplex("run", "fast.pt", "-i", "x.npy", "-o", "y.npy")
    assert (numpy.load(tmp_path / "y.npy") == 1024).all()


@pytest.mark.full
def test_an_annotation_that_exists_only_for_type_checkers(tmp_path):
    (tmp_path / "model.py").write_text(
        "import typing\n"
        "if typing.TYPE_CHECKING: from absent import Options\n"
        "def model(text: list[str], options: Options | None = None) -> Options: return text\n"
        "def load(): return model"
    )
    python = os.environ["PYPLEX_TEST_314_PYTHON"]
    with Server("--model", f"m={tmp_path}", "-n", 1, "--python", python) as server:
        assert server.infer("m", text("text", "a")).outputs() == {"output_0": ["a"]}


def test_a_tensor_stays_with_an_array_over_its_memory(model):
    source = """
        import numpy, torch
        def load():
            array = numpy.zeros(1, "f")
            same = torch.from_numpy(array)
            def model(x):
                array[:] = x.numpy()
                return same.clone()
            return model
    """
    served = model({"model.py": source}).load()
    assert served.server.infer(served.name, tensor("x", [3.0])).outputs() == {"output_0": [3]}
