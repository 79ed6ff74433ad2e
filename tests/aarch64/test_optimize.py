"""Optimises a tiny model under emulation, with the cross compiler standing in for a native one."""

import numpy as np
import torch
from machines import BUILD, CACHE, DEFAULT_CPU, PYTHONS, Command, Cpu

# With QEMU_EXECVE, qemu emulates every program that its guest starts. The cross compiler is for
# x86-64, so this starts itself again without that variable, and only then starts the compiler.
COMPILER = f"""#!{PYTHONS["debian"]} -IS
import os, sys
if os.environ.pop("QEMU_EXECVE", None):
    os.execv({str(PYTHONS["debian"])!r}, sys.orig_argv)
compiler = {str(CACHE / "bin/aarch64-linux-gnu-g++")!r}
os.execv(compiler, [compiler, *sys.argv[1:]])
"""


def test_an_optimised_model_gives_x86_64s_results(served_model, tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)

    def pyplex(cpu, *arguments):
        command = [BUILD / "bin/pyplex", *arguments, "--input", "image.npy"]
        command += ["--python", PYTHONS["pypi"], "--compute-threads=2"]
        return cpu.run(Command(command, {"CXX": str(compiler)}, tmp_path)).check()

    np.save(tmp_path / "image.npy", served_model.image.numpy())
    report = pyplex(DEFAULT_CPU, "optimize", served_model.package, "--output", "fast.pt")
    assert "instruction set NEON" in report

    # This CPU has no SVE, unlike the one that compiled the model.
    assert "eager" not in pyplex(Cpu("neoverse-n1"), "run", "fast.pt", "--output", "scores.npy")
    scores = torch.from_numpy(np.load(tmp_path / "scores.npy"))
    torch.testing.assert_close(scores, served_model.expected[:1], rtol=1e-4, atol=1e-5)
