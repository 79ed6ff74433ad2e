"""Optimises a tiny model under emulation, with the cross compiler standing in for a native one."""

import numpy as np
import torch
from machines import BUILD, CACHE, DEFAULT_CPU, PYTHONS, Command, Cpu


def test_an_optimised_model_gives_x86_64s_results(served_model, tmp_path):
    def pyplex(cpu, *arguments):
        command = [BUILD / "bin/pyplex", *arguments, "--input", "image.npy"]
        command += ["--python", PYTHONS["pypi"], "--compute-threads=2"]
        compiler = {"CXX": str(CACHE / "bin/aarch64-linux-gnu-g++")}
        return cpu.run(Command(command, compiler, tmp_path)).check()

    np.save(tmp_path / "image.npy", served_model.image.numpy())
    report = pyplex(DEFAULT_CPU, "optimize", served_model.package, "--output", "fast.pt")
    assert "instruction set NEON" in report

    # This CPU has no SVE, unlike the one that compiled the model.
    assert "eager" not in pyplex(Cpu("neoverse-n1"), "run", "fast.pt", "--output", "scores.npy")
    scores = torch.from_numpy(np.load(tmp_path / "scores.npy"))
    torch.testing.assert_close(scores, served_model.expected[:1], rtol=1e-4, atol=1e-5)
