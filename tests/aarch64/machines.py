"""The emulated aarch64 machines that tests run on, and the folders that scripts/aarch64 made."""

import lzma
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-aarch64"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyplex", "aarch64")
SYSROOT = CACHE / "sysroot"
EMULATOR = CACHE / "bin/qemu-aarch64"
PYTHONS = {"debian": SYSROOT / "usr/bin/python3.13", "pypi": CACHE / "wheels/bin/python"}

# Only there to end a hang. Emulation on a busy machine is very slow.
TIMEOUT_SECONDS = 3600

Arguments = Sequence[str | Path]


@dataclass(frozen=True)
class Command:
    arguments: Arguments
    environment: Mapping[str, str] = field(default_factory=dict)
    folder: Path = ROOT


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str

    def check(self) -> str:
        """The output of a command that must have succeeded."""
        assert self.status == 0, f"exit status {self.status}:\n{self.output}"
        return self.output

    def check_wrong_architecture(self, file: Path) -> None:
        assert self.status == 1, self.output
        # The space tells an architecture from a folder of the same name.
        for words in (str(file), " x86-64", " aarch64"):
            assert words in self.output, self.output


def run_natively(command: Command) -> Outcome:
    done = subprocess.run(
        command.arguments,
        env={**os.environ, **command.environment},
        cwd=command.folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=TIMEOUT_SECONDS,
    )
    return Outcome(done.returncode, done.stdout)


def output_of(*arguments: str | Path) -> str:
    return run_natively(Command(arguments)).check()


class Machine:
    name: str
    page_size: int

    def run(self, command: Command) -> Outcome:
        raise NotImplementedError

    def run_all(self, commands: Sequence[Command]) -> list[Outcome]:
        return [self.run(command) for command in commands]


class Native(Machine):
    """This x86-64 machine."""

    name = "x86-64"
    page_size = 4096

    def run(self, command: Command) -> Outcome:
        return run_natively(command)


class Cpu(Machine):
    """qemu's user mode, as one model of CPU."""

    page_size = 4096

    def __init__(self, name: str) -> None:
        self.name = name

    def run(self, command: Command) -> Outcome:
        environment = {**command.environment, "QEMU_CPU": self.name}
        return run_natively(Command([EMULATOR, *command.arguments], environment, command.folder))


class Pages64K(Machine):
    """qemu 7.2 reports this page size, though it accepts addresses that a real kernel would not."""

    name = "64k-pages"
    page_size = 65536

    def run(self, command: Command) -> Outcome:
        qemu = CACHE / "qemu-64k/usr/bin/qemu-aarch64-static"
        environment = {
            **command.environment,
            "QEMU_CPU": "neoverse-n1",
            "QEMU_LD_PREFIX": str(SYSROOT),
            "QEMU_PAGESIZE": str(self.page_size),
        }
        return run_natively(Command([qemu, *command.arguments], environment, command.folder))


class Kernel16K(Machine):
    """Debian's kernel with 16K pages, under qemu-system.

    The guest has no network. It sees the checkout, the cache and `visible`, read-only and at the
    same paths as here.
    """

    name = "16k-kernel"
    page_size = 16384
    FILES = CACHE / "kernel-16k"
    MODULES = ("netfs", "9pnet", "9pnet_virtio", "9p")  # each after those that it needs

    def __init__(self, *visible: Path) -> None:
        self.visible = (ROOT, CACHE, *visible)

    def run(self, command: Command) -> Outcome:
        return self.run_all([command])[0]

    def run_all(self, commands: Sequence[Command]) -> list[Outcome]:
        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            results = work / "results"
            results.mkdir()
            console = self._boot(self._make_initramfs(work, commands), results)
            assert (results / "finished").exists(), console
            return [
                Outcome(
                    int((results / f"{index}.status").read_text()),
                    (results / f"{index}.output").read_text(errors="replace"),
                )
                for index in range(len(commands))
            ]

    def _kernel(self) -> Path:
        return max(self.FILES.glob("boot/vmlinuz-*"))

    def _init_script(self, commands: Sequence[Command]) -> str:
        mount = "mount -t 9p -o trans=virtio,msize=512000"
        sysroot = shlex.quote(str(SYSROOT))
        lines = [
            "#!/busybox sh",
            "set -e",
            "/busybox mkdir -p /bin /dev /proc /sys /tmp /results",
            "/busybox --install -s /bin",
            "export PATH=/bin HOME=/tmp",
            "mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys",
            "mkdir /dev/shm; ip link set lo up",
            *(f"insmod /{module}.ko" for module in self.MODULES),
            f"{mount} results /results",
        ]
        for index, folder in enumerate(shlex.quote(str(path)) for path in self.visible):
            lines.append(f"mkdir -p {folder}; {mount},ro,cache=loose folder{index} {folder}")
        lines += [f"ln -s {sysroot}/usr {sysroot}/lib {sysroot}/etc /", "set +e"]
        for index, command in enumerate(commands):
            variables = [f"{name}={value}" for name, value in command.environment.items()]
            words = shlex.join(["env", *variables, *map(str, command.arguments)])
            lines += [
                f"(cd {shlex.quote(str(command.folder))} && {words}) >/tmp/output 2>&1 </dev/null",
                f"echo $? >/results/{index}.status; cp /tmp/output /results/{index}.output",
            ]
        return "\n".join([*lines, "touch /results/finished; sync; poweroff -f", ""])

    def _make_initramfs(self, work: Path, commands: Sequence[Command]) -> Path:
        tree = work / "tree"
        tree.mkdir()
        busybox = shutil.copy(self.FILES / "usr/bin/busybox", tree)
        modules = self.FILES / "usr/lib/modules" / self._kernel().name.removeprefix("vmlinuz-")
        for module in self.MODULES:
            packed = next(modules.rglob(f"{module}.ko.xz"))
            (tree / f"{module}.ko").write_bytes(lzma.decompress(packed.read_bytes()))
        (tree / "init").write_text(self._init_script(commands))
        (tree / "init").chmod(0o755)

        archive = work / "initramfs"
        subprocess.run(
            [EMULATOR, busybox, "cpio", "-o", "-H", "newc", "-F", archive],
            input="".join(f"{path.name}\n" for path in tree.iterdir()).encode(),
            cwd=tree,
            capture_output=True,
            check=True,
        )
        return archive

    def _boot(self, initramfs: Path, results: Path) -> str:
        # This qemu is from a newer Debian than the machine may be, so it brings its own glibc.
        qemu = CACHE / "qemu-system/usr"
        libraries = qemu / "lib/x86_64-linux-gnu"
        shares = [f"path={results},mount_tag=results"] + [
            f"path={folder},mount_tag=folder{index},readonly=on"
            for index, folder in enumerate(self.visible)
        ]
        return output_of(
            *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
            qemu / "bin/qemu-system-aarch64",
            *("-machine", "virt", "-cpu", "neoverse-n1", "-smp", "2", "-m", "4G"),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", self._kernel(), "-initrd", initramfs, "-append", "quiet panic=-1"),
            *(
                word
                for share in shares
                for word in ("-virtfs", f"local,{share},security_model=none,multidevs=remap")
            ),
        )


# Graviton2; Graviton3 (256-bit SVE, PAC); Graviton4's generation (SVE2, BTI); 512-bit SVE.
CPUS = ("neoverse-n1", "neoverse-v1", "neoverse-n2", "a64fx")
DEFAULT_CPU = Cpu(os.environ.get("QEMU_CPU") or "neoverse-n2")
