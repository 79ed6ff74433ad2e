"""Writes damaged copies of mlp.pt, and files that people mistake for a package."""

import gzip
import json
import os
import pickle
import shutil
import struct
import zipfile
import zlib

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
    rezip("escaping_backslashes.pt", {"mlp\\..\\..\\evil.py": b"1"})
    rezip("escaping_late.pt", {"mlp/model/.././..": b"1"})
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


def zstd_frame(head, blocks, declared_size=None, window_log=17):
    """`head`, and then `blocks` times 128 KiB of zeros, in 4 bytes each."""
    header = b"\x28\xb5\x2f\xfd" + bytes([0xC0 if declared_size else 0, window_log - 10 << 3])
    header += struct.pack("<Q", declared_size) if declared_size else b""
    raw = (len(head) << 3).to_bytes(3, "little") + head
    return header + raw + b"\x02\x00\x10\x00" * blocks + b"\x01\x00\x00"


def only_a_directory(entries, declared_count):
    start = b"PK\x03\x04".ljust(30, b"\0")
    directory = struct.pack("<4s24xH16xc", b"PK\x01\x02", 1, b"a") * entries
    counts = declared_count, declared_count, len(directory), len(start)
    end = struct.pack("<4sQ12x4Q", b"PK\x06\x06", 44, *counts)
    end += struct.pack("<4s4xQI", b"PK\x06\x07", len(start) + len(directory), 1)
    return start + directory + end + b"PK\x05\x06" + bytes(4) + b"\xff" * 12 + bytes(2)


def make_bombs(folder):
    """Small files that would fill the memory of a reader that believed them."""

    def claiming(name, sizes, data=b"x", method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(shutil.copy(folder / "deflated.pt", folder / name), "a") as out:
            for number, size in enumerate(sizes):
                out.writestr(f"mlp/zeros{number}", data)
                member = out.infolist()[-1]
                member.file_size, member.compress_type = size, method

    # After a full flush, a block refers to nothing before it, so it can be repeated.
    deflater = zlib.compressobj(wbits=-15)
    mebibyte = deflater.compress(bytes(1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    gibibyte = mebibyte * 1024 + deflater.flush()
    claiming("gibibyte.pt", [1 << 30], gibibyte)
    claiming("hidden_gibibyte.pt", [1 << 20], gibibyte)
    claiming("largest_size.pt", [(1 << 64) - 1])
    claiming("sizes_that_wrap.pt", [1 << 62] * 4)
    claiming("absurd_stored.pt", [1 << 62], method=zipfile.ZIP_STORED)
    head = b"PK\x03\x04"
    for name, data in {
        "absurd_count.pt": only_a_directory(1, 1 << 40),
        "crowded.pt": only_a_directory(250_000, 250_000),
        "endless.pt.zst": zstd_frame(head, 1 << 15),
        "absurd_size.pt.zst": zstd_frame(head, 1, declared_size=1 << 62),
        "wide_window.pt.zst": zstd_frame(head, 1 << 15, window_log=31),
    }.items():
        (folder / name).write_bytes(data)


def make_bad_folders(folder):
    def copy(name):
        return shutil.copytree(folder / "unzipped" / "mlp", folder / name)

    (copy("escaping_link") / "secret").symlink_to(folder / "mlp.pt")
    os.mkfifo(copy("with_pipe") / "pipe")
    (copy("many_externs") / ".data/extern_modules").write_text("a\n" * (1 << 20))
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
    with zipfile.ZipFile(folder / "no_program.pt2", "w") as out:
        out.writestr("no_program/archive_format", b"pt2")
        out.writestr("no_program/extra/notes.txt", b"")
    make_damaged_zips(folder)
    make_bombs(folder)
    make_bad_folders(folder)
