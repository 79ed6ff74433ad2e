"""Writes damaged copies of mlp.pt, and files that people mistake for a package."""

import gzip
import json
import os
import pickle
import shutil
import struct
import zipfile

# Offsets within an entry of a zip file's directory.
FLAGS, PACKED_SIZE, SIZE, NAME = 8, 20, 24, 46


def data_offset(data, member):
    name_size, extra_size = struct.unpack_from("<HH", data, member.header_offset + 26)
    return member.header_offset + 30 + name_size + extra_size


def flip_a_weight(source, target):
    data = bytearray(source.read_bytes())
    with zipfile.ZipFile(source) as archive:
        member = archive.getinfo("mlp/.data/0.storage")
    data[data_offset(data, member) + member.compress_size // 2] ^= 0x10
    target.write_bytes(data)


def set_fields(path, member, fields):
    """Overwrites 32-bit fields in the directory's entry for `member`."""
    data = bytearray(path.read_bytes())
    entry = data.rindex(member.encode()) - NAME
    for offset, value in fields.items():
        struct.pack_into("<I", data, entry + offset, value)
    path.write_bytes(data)


def make_damaged_zips(folder):
    with zipfile.ZipFile(folder / "mlp.pt") as original:
        members = {name: original.read(name) for name in original.namelist()}

    def rezip(name, changes, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(folder / name, "w", compression) as out:
            for member, data in {**members, **changes}.items():
                if data is not None:
                    out.writestr(member, data)
        return folder / name

    flip_a_weight(folder / "mlp.pt", folder / "flipped.pt")
    flip_a_weight(folder / "deflated.pt", folder / "flipped_deflated.pt")
    rezip("escaping.pt", {"mlp/../../evil.py": b"1"})
    rezip("absolute.pt", {"/etc/evil.py": b"1"})
    rezip("twice.pt", {"mlp/./model/model.pkl": b"1"})
    rezip("two_models.pt", {"other/.data/extern_modules": b"torch"})
    rezip("big_endian.pt", {"mlp/byteorder": b"big"})
    rezip("no_version.pt", {"mlp/.data/version": None})
    rezip("future_version.pt", {"mlp/.data/version": b"9999\n"})
    rezip("no_storage.pt", {"mlp/.data/0.storage": None})
    rezip("no_source.pt", {"mlp/zoo/networks.py": None})
    rezip("short_pickle.pt", {"mlp/model/model.pkl": members["mlp/model/model.pkl"][:-1]})

    zeros = {"mlp/zeros": bytes(1 << 16)}
    deflated = zipfile.ZIP_DEFLATED
    set_fields(rezip("bomb.pt", zeros, deflated), "mlp/zeros", {SIZE: 0xF000_0000})
    set_fields(rezip("understated.pt", zeros, deflated), "mlp/zeros", {SIZE: 10})
    set_fields(rezip("overstated.pt", zeros, deflated), "mlp/zeros", {SIZE: 1 << 20})
    set_fields(rezip("past_the_end.pt", zeros), "mlp/zeros", {SIZE: 1 << 20, PACKED_SIZE: 1 << 20})
    # Its first member grows over the second.
    first = next(iter(members))
    set_fields(rezip("overlapping.pt", zeros), first, {SIZE: 1 << 15, PACKED_SIZE: 1 << 15})
    set_fields(rezip("encrypted.pt", zeros), "mlp/zeros", {FLAGS: 1})


def make_bad_folders(folder):
    def copy(name):
        return shutil.copytree(folder / "unzipped" / "mlp", folder / name)

    (copy("escaping_link") / "secret").symlink_to(folder / "mlp.pt")
    os.mkfifo(copy("with_pipe") / "pipe")
    os.truncate(next(copy("emptied_weight").glob(".data/*.storage")), 0)
    with zipfile.ZipFile(folder / "scripted.pt") as scripted:
        scripted.extractall(folder / "short_script_weight")
    os.truncate(next((folder / "short_script_weight").glob("*/data/0")), 4)
    (folder / "empty_folder").mkdir()
    (folder / "hugging_face").mkdir()
    (folder / "hugging_face" / "config.json").write_text("{}")


def make(folder):
    good = (folder / "mlp.pt").read_bytes()
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    files = {
        "empty.pt": b"",
        "truncated.pt": good[: len(good) // 2],
        "pointer.pt": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        "weights.safetensors": struct.pack("<Q", len(header)) + header + bytes(4),
        "page.pt": b"<!DOCTYPE html><title>Not found</title>",
        "plain.pkl": pickle.dumps({"a": 1}),
        "mlp.pt.gz": gzip.compress(good),
        "noise.pt": bytes(range(7, 250)),
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    os.mkfifo(folder / "pipe.pt")
    with zipfile.ZipFile(folder / "photos.zip", "w") as out:
        out.writestr("cat.jpg", b"meow")
    with zipfile.ZipFile(folder / "compiled.pt2", "w") as out:
        out.writestr("compiled/archive_format", b"pt2")
        out.writestr("compiled/data/aotinductor/model/wrapper.so", b"")
    make_damaged_zips(folder)
    make_bad_folders(folder)
