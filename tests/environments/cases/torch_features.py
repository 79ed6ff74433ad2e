"""Cases for every Python with torch."""

import os

import torch
from helpers import FOLDER, INDEX, meet, on_threads, raised, rounded


def eager():
    torch.manual_seed(0)
    meet("eager")
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(1568, 4)
    )
    images = torch.rand(4, 3, 16, 16)
    scores = on_threads(lambda i: rounded(model(images[i : i + 1]).detach().numpy()))
    return [torch.__version__, scores, raised(model, torch.ones(1))]


def autograd():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, gradient):
            return 3 * context.saved_tensors[0] ** 2 * gradient

    def differentiate(start):
        x = torch.arange(start, start + 3.0, requires_grad=True)
        x.register_hook(lambda gradient: gradient + 1)
        Cube.apply(x).sin().sum().backward()
        return rounded(x.grad)

    return on_threads(differentiate)


def python_operator():
    """One name has a different body in each interpreter."""
    library = torch.library.Library("pyplex_test", "DEF")
    library.define("shift(Tensor x) -> Tensor")
    library.impl("shift", lambda x: x + 10 * INDEX + 1, "CPU")
    meet("python_operator registered")
    result = torch.ops.pyplex_test.shift(torch.arange(3.0)) - 10 * INDEX
    meet("python_operator called")
    return rounded(result)


def distributed():
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    meet("distributed")
    values, gathered = torch.arange(3.0), [torch.zeros(3)]
    dist.all_reduce(values)
    dist.all_gather(gathered, values)
    result = [dist.get_world_size(), rounded(gathered[0])]
    dist.destroy_process_group()
    return result


def native_operator():
    torch.ops.load_library(str(FOLDER / "operator.so"))
    count = torch.ops.pyplex_native.add_call_count
    first = count(torch.zeros(2))
    meet("native_operator")
    return [rounded(first), rounded(count(torch.zeros(2))), raised(count, torch.zeros(2, 2))]


def compiled():
    from torch._inductor.utils import run_and_get_code

    function = torch.compile(lambda x: (x.sin() * 2 + 1).relu().sum(dim=0), fullgraph=True)
    values = torch.arange(32.0).reshape(8, 4)
    meet("compiled")
    result, sources = run_and_get_code(function, values)
    assert "cpp_fused" in sources[0], "no C++ kernel was made"
    meet("compiled and loaded")
    return [rounded(result), rounded(function(values + 1))]
