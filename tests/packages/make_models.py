"""Writes the models and the bad files that the tests load, with stock torch.

Usage: make_models.py (all | portable | huge) FOLDER

Beside each model NAME that takes INPUT, NAME.expected lists the numbers that stock torch returns.
"""

import contextlib
import shutil
import sys
import types
import warnings
import zipfile
from pathlib import Path

import make_bad_files
import torch

# torch 2.16 dropped the public names of these three, and keeps them here.
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace
from torch.package import PackageExporter, PackageImporter, package_exporter

sys.modules["not_installed_anywhere"] = types.ModuleType("not_installed_anywhere")

from zoo import lazy, needy, networks, noisy, postponed, unlisted_numpy  # noqa: E402

INPUT = torch.arange(8.0).reshape(2, 4) / 8
HEAVY_MIB = 64


@contextlib.contextmanager
def exporter(path):
    with PackageExporter(str(path)) as out:
        out.intern("zoo.**")
        out.extern("**")
        yield out


def expect(path, model):
    with torch.no_grad():
        numbers = model(INPUT).flatten().tolist()
    Path(f"{path}.expected").write_text(" ".join(map(repr, numbers)))


def package(path, model, runs=True):
    with exporter(path) as out:
        out.save_pickle("model", "model.pkl", model)
    if runs:
        expect(path, model)


def save_script(path, module):
    module.save(str(path))
    expect(path, module)


def export(path, model):
    torch.export.save(torch.export.export(model, (INPUT,)), str(path))
    expect(path, model)


def export_in_the_first_format(path, model):
    """As torch up to 2.7 wrote it: no root folder, and the weights inside a torch.save file."""
    from torch._export.serde import schema, serialize

    artifact = serialize.serialize(torch.export.export(model, (INPUT,)))
    with zipfile.ZipFile(path, "w") as out:
        out.writestr("serialized_exported_program.json", artifact.exported_program)
        out.writestr("serialized_state_dict.pt", artifact.state_dict)
        out.writestr("serialized_constants.pt", artifact.constants)
        out.writestr("serialized_example_inputs.pt", artifact.example_inputs)
        out.writestr("version", ".".join(map(str, schema.SCHEMA_VERSION)))
    expect(path, model)


def make_portable(folder):
    """What every supported torch can write."""
    mlp = networks.Mlp().eval()
    package(folder / "mlp.pt", mlp)
    package(folder / "fx.pt", torch.fx.symbolic_trace(networks.Squashed().eval()))
    package(folder / "hybrid.pt", networks.Hybrid(script(networks.Mlp().eval())))
    package(folder / "postponed.pt", postponed.Line())
    package(folder / "unlisted_numpy.pt", unlisted_numpy.Centre())
    package(folder / "counter.pt", networks.Counter(), runs=False)
    save_script(folder / "scripted.pt", script(mlp))
    save_script(folder / "traced.pt", trace(networks.Labelled(), INPUT))
    save_script(folder / "frozen.pt", freeze(script(networks.Labelled().eval())))
    if hasattr(torch, "export"):
        export(folder / "exported.pt2", networks.Labelled())


def make_other_forms(folder):
    """mlp.pt, as people repack it."""
    with zipfile.ZipFile(folder / "mlp.pt") as original:
        original.extractall(folder / "unzipped")
        members = {name: original.read(name) for name in original.namelist()}

    def repack(name, compression, rename, extras=()):
        with zipfile.ZipFile(folder / name, "w", compression) as out:
            for extra in extras:
                out.writestr(extra, b"" if extra.endswith("/") else b"junk")
            for member, data in sorted(members.items()):
                out.writestr(rename(member), data)

    repack("deflated.pt", zipfile.ZIP_DEFLATED, str)
    repack("unaligned.pt", zipfile.ZIP_STORED, str)
    repack("rootless.pt", zipfile.ZIP_DEFLATED, lambda name: "./" + name.partition("/")[2])
    junk = ["README", "outer/", "outer/mlp/", "__MACOSX/outer/mlp/.data/._extern_modules"]
    repack("wrapped.pt", zipfile.ZIP_DEFLATED, lambda name: f"outer/{name}", junk)

    # PackageExporter has no such switch, but the writer under it has.
    writer = torch._C.PyTorchFileWriter(str(folder / "no_checksums.pt"), False)
    for member, data in members.items():
        if not member.endswith("serialization_id"):
            writer.write_record(member.partition("/")[2], data, len(data))
    writer.write_end_of_file()
    with zipfile.ZipFile(folder / "no_checksums.pt") as written:
        assert {member.CRC for member in written.infolist()} == {0}

    with zipfile.ZipFile(folder / "hybrid.pt") as hybrid:
        hybrid.extractall(folder / "hybrid_unzipped")


def make_assorted(folder):
    base = torch.arange(12.0)
    tensors = {
        "base": base,
        "view": base[2:8].view(2, 3).t(),
        "empty": torch.empty(0, 3),
        "bfloat16": torch.tensor([1.5, -2], dtype=torch.bfloat16),
        "bool": torch.tensor([True, False, True]),
        "sparse": torch.eye(3).to_sparse(),
        "quantised": torch.quantize_per_tensor(torch.tensor([0.5, 1.0]), 0.5, 0, torch.qint8),
    }
    with exporter(folder / "assorted.pt") as out:
        out.save_pickle("deep.inside", "tensors", tensors)
        out.save_pickle("noisy", "noisy.pkl", noisy.Noisy(base))
        for number in range(4):
            out.save_pickle("numbers", f"{number}.pkl", [torch.full((1000,), number)] * 2)
        out.save_text("config", "labels.txt", "chat\nchien\n猫\n")
        out.save_binary("config", "blob", b"\x80\x00\xff")

    with exporter(folder / "only_pickle.pt") as out:
        out.save_pickle("some.where", "net", postponed.Line())
    expect(folder / "only_pickle.pt", postponed.Line())
    with exporter(folder / "no_pickle.pt") as out:
        out.save_text("config", "note.txt", "")
    with exporter(folder / "lazy.pt") as out:
        out.save_pickle("model", "model.pkl", lazy.Lazy())
        out.save_pickle("extras", "scale.pkl", torch.tensor(5.0))
    expect(folder / "lazy.pt", lambda x: postponed.Line()(x) * 5)
    package(folder / "needy.pt", needy.Needy(), runs=False)
    package(folder / "many.pt", [torch.tensor([number]) for number in range(2000)], runs=False)


def make_heavy(folder):
    heavy = networks.Heavy(HEAVY_MIB).eval()
    package(folder / "heavy.pt", heavy)
    package(folder / "heavy_hybrid.pt", networks.Hybrid(script(heavy)))
    package(folder / "heavy_fx.pt", torch.fx.symbolic_trace(heavy))
    save_script(folder / "heavy_scripted.pt", script(heavy))
    export(folder / "heavy.pt2", heavy)
    export_in_the_first_format(folder / "heavy_first_format.pt2", heavy)


def make_all(folder):
    make_portable(folder)
    make_other_forms(folder)
    make_assorted(folder)
    make_heavy(folder)
    script(networks.Counter()).save(str(folder / "counter_scripted.pt"))
    export(folder / "counter.pt2", networks.Counter())

    weights = networks.Mlp().state_dict()
    torch.save(weights, folder / "state_dict.pt")
    torch.save(weights, folder / "old_state_dict.pt", _use_new_zipfile_serialization=False)
    make_bad_files.make(folder)
    # What makes flipped.pt worth a test.
    PackageImporter(str(folder / "flipped.pt")).load_pickle("model", "model.pkl")


def make_huge(folder):
    """One storage over 4 GiB, and another that lies beyond it."""
    big = torch.zeros((4 << 30) + 4096, dtype=torch.uint8)
    big[0], big[1 << 32], big[-1] = 1, 2, 3
    package(folder / "huge.pt", [big, torch.tensor([4, 5])], runs=False)


def main():
    which, folder = sys.argv[1], Path(sys.argv[2])
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    package_exporter._gate_torchscript_serialization = False
    {"all": make_all, "portable": make_portable, "huge": make_huge}[which](folder)


if __name__ == "__main__":
    main()
