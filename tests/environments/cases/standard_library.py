"""Cases that every Python with numpy can run."""

import os
import sys

from helpers import FOLDER, INDEX, meet, on_threads, raised, rounded


def identity():
    import platform
    import sysconfig

    return [
        platform.python_version(),
        sys.executable,
        sys.prefix,
        sys.base_prefix,
        sys.path,
        sysconfig.get_paths(),
        getattr(sys, "_is_gil_enabled", lambda: True)(),
    ]


def extension_modules():
    import asyncio  # noqa: F401  (it breaks if _asyncio is imported first)
    import importlib
    import pkgutil
    import warnings

    warnings.simplefilter("ignore", DeprecationWarning)
    folders = [folder for folder in sys.path if folder.endswith("lib-dynload")]
    names = {module.name for module in pkgutil.iter_modules(folders)}
    imported = []
    for name in sorted((names | set(sys.builtin_module_names)) & sys.stdlib_module_names):
        try:
            importlib.import_module(name)
        except ImportError:
            continue
        imported.append(name)
    assert "_ssl" in imported
    return imported


def ssl():
    import hashlib
    import ssl

    ends = []
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    for protocol, incoming, outgoing in (
        (ssl.PROTOCOL_TLS_CLIENT, to_client, to_server),
        (ssl.PROTOCOL_TLS_SERVER, to_server, to_client),
    ):
        # An anonymous cipher makes a real handshake without a certificate.
        context = ssl.SSLContext(protocol)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers("AECDH-AES128-SHA:@SECLEVEL=0")
        ends.append(context.wrap_bio(incoming, outgoing, protocol == ssl.PROTOCOL_TLS_SERVER))
    for end in ends * 3:
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            continue
    ends[0].write(b"hello")
    keys = on_threads(lambda i: hashlib.pbkdf2_hmac("sha256", b"word", bytes([i]), 100).hex())
    return [ssl.OPENSSL_VERSION, ends[1].read().decode(), ends[1].cipher(), keys]


def sqlite3():
    import contextlib
    import sqlite3

    # Within one copy of SQLite, this name would be one database.
    address = "file:common?mode=memory&cache=shared"
    with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
        database.create_function("twice", 1, lambda value: 2 * value)
        database.execute("create table numbers (value)")
        database.executemany("insert into numbers values (?)", [(i,) for i in range(10)])
        meet("sqlite3")
        total = database.execute("select sum(twice(value)) from numbers").fetchone()
        return [sqlite3.sqlite_version, total, raised(database.execute, "nonsense")]


def ctypes():
    import ctypes
    import ctypes.util

    libc = ctypes.CDLL(ctypes.util.find_library("c"), use_errno=True)
    pointer = ctypes.POINTER(ctypes.c_int)
    numbers = (ctypes.c_int * 4)(3, 1, 4, 2)
    compare = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(lambda a, b: a[0] - b[0])
    libc.qsort(numbers, 4, ctypes.sizeof(ctypes.c_int), compare)
    libc.close(-1)
    errno = ctypes.get_errno()
    own_none = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_Py_NoneStruct"))
    return [list(numbers), errno, own_none == id(None), raised(ctypes.CDLL, "libabsent.so")]


def initial_exec_tls():
    import ctypes
    import threading

    add = ctypes.CDLL(str(FOLDER / "initial_exec.so")).add
    add(100 * INDEX)
    meet("initial_exec_tls")
    seen = []
    for amount in range(3):
        thread = threading.Thread(target=lambda n: seen.append([add(n), add(n)]), args=[amount])
        thread.start()
        thread.join()
    return [add(0) - 100 * INDEX, seen]


def metadata():
    import importlib.metadata

    found = sorted(f"{each.name} {each.version}" for each in importlib.metadata.distributions())
    return [importlib.metadata.version("numpy"), found]


def subprocess():
    import subprocess

    os.environ["OWN_VALUE"] = str(INDEX)
    meet("subprocess")
    code = "import os, sys; print(sys.prefix, input(), os.environ['OWN_VALUE'] == sys.argv[1])"
    child = subprocess.run(
        [sys.executable, "-c", code, str(INDEX)], input="typed", text=True, capture_output=True
    )
    return [child.stdout, os.system(f"test $OWN_VALUE = {INDEX}"), raised(subprocess.run, "absent")]


def threads():
    import decimal
    import threading
    import zlib

    local, barrier = threading.local(), threading.Barrier(4)

    def work(number):
        local.number = decimal.getcontext().prec = number + 3
        barrier.wait()
        return [local.number, str(1 / decimal.Decimal(7)), zlib.crc32(bytes([number]) * 100_000)]

    return on_threads(work)


def asyncio():
    import asyncio

    async def echo(reader, writer):
        writer.write((await reader.readline()).upper())
        writer.close()

    async def main():
        async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(b"hello\n")
            answer = await reader.read()
            writer.close()
        child = await asyncio.create_subprocess_shell("exit 3")
        return [answer.decode(), await child.wait(), await asyncio.to_thread(pow, 2, 10)]

    return asyncio.run(main())


def numpy():
    import numpy as np

    matrix = np.random.default_rng(0).normal(size=(200, 200))
    return [
        np.__version__,
        rounded(np.linalg.svd(matrix @ matrix.T, compute_uv=False)[:5]),
        rounded(abs(np.fft.rfft(matrix[0]))[:5]),
        on_threads(lambda i: rounded(np.linalg.solve(matrix, matrix[i])[:3])),
        raised(np.linalg.inv, np.zeros((2, 2))),
    ]
