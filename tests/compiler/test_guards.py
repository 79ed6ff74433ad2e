"""Whatever changes after compiling, a region gives eager's answer. Runs inside `pyplex python`."""

import copy
import gc
import pickle
import random
import threading
import weakref
from unittest import mock

import _pyplex_native
import guarded_model
import pytest
import torch
from guarded_model import Guarded
from harness_for_regions import Twins, compile_whole
from torch import nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode


def inputs(batch=2, length=5):
    return torch.randint(10, (batch, length)), torch.randn(batch, length, 8)


@pytest.fixture(scope="module")
def entry(workshop):
    return compile_whole(Guarded(), [inputs()], workshop)


@pytest.fixture
def twins(entry, workshop):
    with torch.no_grad():
        twins = Twins(Guarded, entry, workshop)
        assert twins.call(*inputs()), twins.warnings
        yield twins


def swap_type(model):
    model.layers.b.__class__ = nn.Tanh


def seeded(make):
    torch.manual_seed(2)
    return make()


# A graph takes the weights as inputs, so it goes on running after these.
HARMLESS = {
    "weight written": lambda m: m.layers.a.weight.mul_(0.5),
    "weight written through data": lambda m: m.layers.a.bias.data.add_(1),
    "weight written through numpy": lambda m: m.mean.numpy().fill(2),
    "weight replaced": lambda m: setattr(m.layers.a, "bias", nn.Parameter(torch.ones(8))),
    "data replaced": lambda m: setattr(m.embedding.weight, "data", torch.ones(10, 8)),
    "plain tensor replaced": lambda m: setattr(m, "plain", torch.zeros(3)),
    "layer replaced by its like": lambda m: setattr(
        m.layers, "d", seeded(lambda: nn.Linear(8, 3).eval())
    ),
    "state loaded": lambda m: m.load_state_dict({k: v / 2 for k, v in m.state_dict().items()}),
    "gradients turned off": lambda m: m.requires_grad_(False),
    "unread attribute": lambda m: setattr(m, "unread", m.unread + 1),
    "new unread attribute": lambda m: setattr(m, "note", "x"),
}
CHANGES = {
    "attribute": lambda m: setattr(m, "scale", 4.0),
    "attribute's type": lambda m: setattr(m, "scale", 3),
    "attribute added": lambda m: setattr(m, "bonus", 1),
    "attribute deleted": lambda m: vars(m).pop("scale", None),
    "class attribute hidden": lambda m: setattr(m, "temperature", 1.0),
    "method hidden": lambda m: setattr(m, "finish", abs),
    "forward hidden": lambda m: setattr(m.layers.b, "forward", torch.sin),
    "nested flag": lambda m: setattr(m.config, "doubles", True),
    "list appended to": lambda m: m.config.steps.append(3),
    "list item": lambda m: m.config.steps.__setitem__(0, 7),
    "set": lambda m: m.config.tags.add("b"),
    "numpy array": lambda m: m.array.fill(5),
    "slot": lambda m: setattr(m.slotted, "value", 4),
    "training mode": lambda m: m.train(),
    "layer replaced": lambda m: setattr(m.layers, "b", nn.Sigmoid()),
    "layer's class": swap_type,
    "layer appended": lambda m: m.layers.append(nn.Tanh()),
    "layers reordered": lambda m: m.layers._modules.update(a=m.layers._modules.pop("a")),
    "weight's size": lambda m: setattr(m.mean, "data", torch.ones(1)),
    "weight's strides": lambda m: m.layers.a.weight.t_(),
    "weights' type": lambda m: m.double(),
    "bias removed": lambda m: setattr(m.layers.a, "bias", None),
    "hook on a layer": lambda m: m.layers.a.register_forward_hook(lambda _, args, out: out * 2),
    "hook on the region": lambda m: m.register_forward_pre_hook(lambda _, a: (a[0], a[1] * 2)),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_compiled_code_follows_a_harmless_change(twins, name):
    twins.change(HARMLESS[name])
    assert twins.call(*inputs()), twins.warnings


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_the_model_runs_eagerly_with_one_warning(twins, name):
    twins.change(CHANGES[name])
    assert not twins.call(*inputs())
    assert not twins.call(*inputs())
    assert len(twins.warnings) == 1


GLOBAL_CHANGES = {
    "global": lambda patch: patch.setattr(guarded_model, "SHIFT", 1.0),
    "global dict": lambda patch: patch.setitem(guarded_model.TABLE, "gain", 5.0),
    "global function": lambda patch: patch.setattr(guarded_model, "squash", lambda x: x),
    "class attribute": lambda patch: patch.setattr(Guarded, "temperature", 9.0),
    "method": lambda patch: patch.setattr(Guarded, "finish", lambda self, x: x),
    "torch's layer": lambda patch: patch.setattr(nn.ReLU, "forward", lambda self, x: x),
    "torch's function": lambda patch: patch.setattr(nn.functional, "relu", lambda x, inplace: x),
    "torch's operator": lambda patch: patch.setattr(torch, "tanh", torch.sin),
    "variable": lambda patch: patch.setenv("GUARDED_BONUS", "2"),
}


@pytest.mark.parametrize("name", GLOBAL_CHANGES)
def test_a_global_change_runs_eagerly_until_it_is_undone(twins, name):
    with pytest.MonkeyPatch.context() as patch:
        GLOBAL_CHANGES[name](patch)
        assert not twins.call(*inputs())
    assert any(twins.call(*inputs()) for _ in range(4))


@pytest.mark.parametrize("how", ["attribute", "global", "item"])
def test_a_change_by_specialised_bytecode_is_seen(twins, how, monkeypatch):
    """After a few runs, Python stores an attribute or an item by a short cut."""
    monkeypatch.setattr(guarded_model, "SHIFT", guarded_model.SHIFT)
    monkeypatch.setitem(guarded_model.TABLE, "gain", 2.0)
    before = {"attribute": 3.0, "global": 0.5, "item": 2.0}[how]

    def store(model, value):
        if how == "attribute":
            model.config.holder.factor = value
        elif how == "global":
            guarded_model.SHIFT = value
        else:
            guarded_model.TABLE["gain"] = value

    for _ in range(200):
        twins.change(lambda model: store(model, before))
    assert twins.call(*inputs())
    assert twins.call(*inputs())
    twins.change(lambda model: store(model, 7.0))
    assert not twins.call(*inputs())


def test_the_warning_names_what_changed(twins):
    twins.change(CHANGES["attribute"])
    twins.call(*inputs())
    assert "self.scale is 4.0, and was 3.0" in twins.warnings[0]


class Doubling(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return result * 2 if function is torch.tanh else result


MODES = {
    "gradients": torch.enable_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "function mode": Doubling,
    "forward-mode autograd": forward_ad.dual_level,
    "global hook": lambda: nn.modules.module.register_module_forward_hook(lambda *_: None),
}


@pytest.mark.parametrize("name", MODES)
def test_another_mode_runs_eagerly(twins, name):
    with MODES[name]():
        assert not twins.call(*inputs())
    assert any(twins.call(*inputs()) for _ in range(4))


def test_inference_mode_runs_compiled(twins):
    with torch.inference_mode():
        assert twins.call(*inputs())


def test_sizes_run_compiled_only_where_the_graph_holds(twins):
    assert twins.call(*inputs(7, 20))
    assert not twins.call(*inputs(2, 21))  # the model branches there
    assert not twins.call(*inputs(1, 5))
    assert not twins.call(*inputs(0, 5))
    ids, noise = inputs()
    assert not twins.call(ids, noise[:1])
    assert not twins.call(ids, torch.randn(3, 5, 8))


class Subclass(torch.Tensor):
    pass


def test_arguments_run_compiled_only_if_they_are_like_the_examples(twins):
    ids, noise = inputs()
    assert twins.call(noise=noise, ids=ids)
    assert twins.call(ids, torch.randn(3, 5, 8)[1:])
    assert twins.call(ids, noise.clone().requires_grad_())
    assert twins.call(ids, noise * torch.nan)
    assert not twins.call(ids, noise, 2)
    assert not twins.call(ids, noise, power=object())
    assert not twins.call(ids.int(), noise)
    assert not twins.call(ids, noise.double())
    assert not twins.call(ids, torch.randn(2, 8, 5).transpose(1, 2))
    assert not twins.call(ids, torch.randn(8).expand(2, 5, 8))
    assert not twins.call(ids, torch._neg_view(noise))
    assert not twins.call(ids, noise.as_subclass(Subclass))
    assert not twins.call(ids, 1.0)
    assert not twins.call(ids)


@pytest.mark.parametrize("index", [-1, 10, 2**40])
def test_a_bad_index_raises_eagers_error(twins, index, capfd):
    ids, noise = inputs(600, 20)  # enough for several threads
    ids[599, 3] = index
    assert not twins.call(ids, noise)
    assert twins.call(*inputs())
    assert capfd.readouterr().err == ""


def test_a_graph_that_fails_is_run_once(twins):
    ids, noise = inputs()
    ids[0, 0] = 10
    with mock.patch.object(_pyplex_native, "run_region", wraps=_pyplex_native.run_region) as run:
        assert not twins.call(ids, noise)
    assert run.call_count == 1
    assert twins.warnings == []


@pytest.mark.parametrize("seed", range(5))
def test_a_random_sequence_of_changes_and_calls_matches_eager(twins, seed):
    choose = random.Random(seed)
    compiled = []
    for step in range(40):
        changes = HARMLESS if step < 25 else CHANGES
        if choose.random() < 0.4:
            name = choose.choice(sorted(changes))
            if name != "weight's strides" or step == 39:
                twins.change(changes[name])
        compiled.append(twins.call(*inputs(choose.randint(1, 6), choose.randint(1, 24))))
    assert any(compiled)


def test_a_copy_is_an_eager_model_of_its_own(twins):
    args = inputs()
    twins.change(lambda model: setattr(model, "slotted", guarded_model.SimpleNamespace(value=1)))
    for duplicate in (copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))):
        eager, other = duplicate(twins.eager), duplicate(twins.optimized)
        eager.scale = other.scale = 7.0
        assert torch.equal(other(*args).scores, eager(*args).scores)


def test_threads_share_a_region(twins):
    calls = [inputs(2 + index, 9) for index in range(4)]
    expected = [twins.optimized(*args).scores for args in calls]
    right = []

    @torch.no_grad()
    def work(args, scores):
        right.extend(torch.equal(twins.optimized(*args).scores, scores) for _ in range(200))

    threads = [
        threading.Thread(target=work, args=pair) for pair in zip(calls, expected, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 800
    assert twins.warnings == []


def test_a_dropped_model_is_freed(twins):
    weight = weakref.ref(twins.optimized.layers.a.weight)
    twins.optimized = None
    gc.collect()
    assert weight() is None
