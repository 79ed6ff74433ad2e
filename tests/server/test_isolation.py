"""Each model and each version gives the answers that it gives alone."""

from pathlib import Path

import pytest
from harness import Server, tensor, traffic, wait_until
from source_packages import place_source

OPERATOR = """
library = torch.library.Library("ops", "DEF")
library.define("scale(Tensor x) -> Tensor")
library.impl("scale", lambda x: x * {}, "CPU")
def model(x): return torch.ops.ops.scale(x)
"""

CUSTOM_OP = """
@torch.library.custom_op("ops::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor: return x * {}
def model(x): return scale(x)
"""


def answer(server, model):
    return server.infer(model, tensor("x", [1])).outputs()["output_0"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("apart")


@pytest.fixture(scope="module")
def server(folder):
    place_source(folder / "plain.pt", "def model(x): return torch.relu(x) * 2")
    options = ["--model-repository", folder, "-n", 1, "--allow-load", "--settle-time", 0]
    with Server(*options) as server:
        yield server


@pytest.fixture
def load(server, folder):
    """Afterwards, only the shared pool may be left."""
    names = set()

    def load(path, source, status=200, **config):
        place_source(folder / f"{path}.pt", source, **config)
        names.add(name := path.partition("/")[0])
        reply = server.load(name)
        assert reply.status == status, reply.body

    yield load
    for name in names:
        server.post(f"/v2/repository/models/{name}/unload")
    wait_until(lambda: count_pools(server) == 1)
    assert server.metric("pyplex_interpreters{") == 1


def count_pools(server):
    return len(server.events("interpreters_started")) - len(server.events("interpreters_ended"))


def test_settings_stay_with_their_model_in_shared_interpreters(server, load):
    size = "def model(x): return torch.ones(1).element_size()"
    load("wide", "torch.set_default_dtype(torch.float64)\n" + size)
    load("narrow", size)
    assert [answer(server, name) for name in ("wide", "narrow") * 2] == [[8], [4]] * 2
    assert count_pools(server) == 1


def test_an_operator_belongs_to_one_version(server, load):
    with traffic(server, "plain", callers=1):
        load("scale/1/model", OPERATOR.format(2))
    assert "ops::scale" in server.wait_for("model_isolated", model="scale")["reason"]
    load("scale/2/model", OPERATOR.format(3) + "raise ValueError('broken')", status=400)
    assert answer(server, "scale") == [2]
    load("scale/2/model", OPERATOR.format(3))
    assert answer(server, "scale") == [3]


@pytest.mark.full
def test_two_models_define_one_operator(server, load):
    for factor in (2, 3):
        load(f"times{factor}", CUSTOM_OP.format(factor))
    assert [answer(server, f"times{factor}") for factor in (2, 3)] == [[2], [3]]


@pytest.mark.full
def test_a_patch_of_torch_reaches_no_other_model_even_if_its_load_fails(server, load):
    load("patch", "torch.relu = lambda x: -x\nraise ValueError('broken')", status=400)
    assert answer(server, "plain") == [2]


@pytest.mark.full
def test_nor_does_one_from_a_load_that_goes_on_after_its_timeout(server, load):
    source = "torch.relu = lambda x: -x\ntime.sleep(2)\ndef model(x): return x"
    load("late", source, status=400, load_timeout=1)
    assert answer(server, "plain") == [2]


@pytest.mark.full
def test_code_that_may_run_only_once_reloads(server, load):
    for _ in range(3):
        load("once", "torch.set_num_interop_threads(1)\ndef model(x): return x")
    assert answer(server, "once") == [1]


@pytest.mark.full
def test_a_configuration_can_ask_for_either(server, load):
    load("together", "os.environ['ANY'] = '1'\ndef model(x): return x", isolate=False)
    assert count_pools(server) == 1
    load("alone", "def model(x): return int('ANY' in os.environ)", isolate=True)
    assert answer(server, "alone") == [0]


@pytest.mark.full
def test_a_version_that_its_own_thread_keeps_is_freed(server, load):
    def count_torches():
        maps = Path(f"/proc/{server.process.pid}/maps").read_text()
        return sum("libtorch_cpu" in line and "r-xp" in line for line in maps.splitlines())

    source = """
        class Model:
            def __init__(self):
                self.work = queue.Queue()
                threading.Thread(target=self.serve, daemon=True).start()
            def serve(self): self.work.get()
            def __call__(self, x): return x
        model = Model()
    """
    before = count_torches()
    for _ in range(3):
        load("threaded", source)
    wait_until(lambda: count_torches() <= before + 1)
    assert answer(server, "threaded") == [1]


@pytest.mark.full
def test_the_only_model_keeps_the_pool_that_it_loaded_in(tmp_path):
    place_source(tmp_path / "scale.pt", OPERATOR.format(2))
    with Server("--model-repository", tmp_path, "-n", 2) as server:
        assert answer(server, "scale") == [2]
        assert count_pools(server) == 1
        assert server.events("model_isolated")
