"""64 callers of the C++ API and 64 of the server, side by side for $PYPLEX_SOAK_MINUTES.

They come in bursts, with pauses that keep the whole soak to about a third of a core. Each burst
has a chore beside it, such as a reload. Usage is read after each pause, in three stretches:

    warm-up      whatever is made once gets made
    replacing    now and then an interpreter is replaced
    steady       none is, so that nothing hides a slow leak

Then the server's interpreters crash a few times, each during a burst.
"""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import server_load
from export_models import package
from harness import Server, wait_until
from processes import MIB, Host, Usage, cpu_seconds
from served_models import Methods, Scale

SECONDS = 60 * float(os.environ.get("PYPLEX_SOAK_MINUTES", 20))
SHARE_OF_A_CORE = 0.18  # for each of the two
CHORES = ("none", "reload", "none", "overfill", "none", "reload", "none", "unload")
# A level is taken from this many bursts, which every stretch ends with, however slow the machine.
BURSTS_IN_LEVEL = len(CHORES)

MEMORY_NOISE = 16 * MIB
MAPPINGS_NOISE = 64
KEPT_BY_A_REPLACEMENT = 8 * MIB
MAPPINGS_KEPT_BY_A_REPLACEMENT = 16

COMMON_OUTCOMES = {*CHORES, "replace", "queue_full", "raised", "in_time", "too_late", "interrupted"}
COMMON_OUTCOMES |= {"shed", "cancelled"}
OUTCOMES = {
    "api": {"call", "future", "callback", "session", "stream", "text", "bad_file", "bad_result"},
    "server": {
        "as_json",
        "as_binary",
        "compressed",
        "joined",
        "malformed",
        "not_http",
        "abandoned",
        "crash",
    },
}

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage")


class Soak:
    """`burst(chore)` returns the count of each outcome so far. `cpu()` is what it has all cost."""

    def __init__(self, name, pid, burst, cpu):
        self.name, self.pid, self.burst, self.cpu = name, pid, burst, cpu
        self.chores = itertools.cycle(CHORES)
        self.outcomes = {}
        self.replacements = max(1, round(SECONDS / 150))
        self.start = time.monotonic()

    def elapsed(self):
        return time.monotonic() - self.start

    def step(self, chore):
        cpu, start = self.cpu(), time.monotonic()
        self.outcomes = self.burst(chore)
        due = start + (self.cpu() - cpu) / SHARE_OF_A_CORE
        time.sleep(max(due - time.monotonic(), 0.3))
        return Usage.of(self.pid)

    def replace(self, threads):
        self.step("replace")
        # The old interpreter ends in the background, and its main thread goes last.
        wait_until(lambda: Usage.of(self.pid).threads <= threads)

    def stretch(self, title, end, replacements):
        """Runs until that fraction of the soak has passed, and returns the level of usage then."""
        for left in range(replacements, -1, -1):
            until = self.elapsed() + (end * SECONDS - self.elapsed()) / (left + 1)
            samples = []
            while self.elapsed() < until or len(samples) < (1 if left else BURSTS_IN_LEVEL):
                samples.append(self.step(next(self.chores)))
            if left:
                self.replace(min(sample.threads for sample in samples))
        # Garbage, or a thread that is about to end, raises a figure for a moment. A leak stays.
        level = Usage(*map(min, zip(*samples[-BURSTS_IN_LEVEL:], strict=True)))
        print(f"{self.name} after {title}, at {self.elapsed():.0f} s: {level}")
        return level

    def run(self):
        cpu = self.cpu()
        self.warm = self.stretch("warm-up", 0.25, 1)
        self.replaced = self.stretch(f"replacing {self.replacements}", 0.6, self.replacements)
        self.steady = self.stretch("the steady stretch", 1, 0)
        cores = (self.cpu() - cpu) / self.elapsed()
        print(f"{self.name} used {cores:.2f} cores: {dict(sorted(self.outcomes.items()))}")
        return self


def soak_the_api(files):
    with Host("soak_host", files) as host:
        pid = host.process.pid
        return Soak("The API", pid, host.ask, lambda: cpu_seconds(pid)).run()


def soak_the_server(files, scratch):
    repository = scratch / "repository"
    server_load.make_repository(files, repository)
    with Server("--model-repository", repository, *server_load.OPTIONS) as server:
        pid, load = server.process.pid, server_load.ServerLoad(server, files, repository, scratch)
        soak = Soak("The server", pid, load.burst, lambda: cpu_seconds(pid) + time.process_time())
        soak.run()
        for _ in range(soak.replacements):
            soak.step("crash")
            soak.step("reload")
        assert not server.events("internal_error")
        server.log_path.write_text("")  # The rest is expected failures, which nobody need read.
    return soak


@pytest.fixture(scope="module")
def soaks(tmp_path_factory):
    files = tmp_path_factory.mktemp("files")
    for factor in server_load.FACTORS:
        package(files / f"times{factor}.pt", Scale(factor, weights=MIB // 4))
    package(files / "methods.pt", Methods())
    (files / "truncated.pt").write_bytes((files / "methods.pt").read_bytes()[:1000])
    with ThreadPoolExecutor() as threads:
        return {
            "api": threads.submit(soak_the_api, files),
            "server": threads.submit(soak_the_server, files, tmp_path_factory.mktemp("server")),
        }


@pytest.fixture(params=OUTCOMES)
def side(request):
    return request.param


@pytest.fixture
def soak(soaks, side):
    """A wrong answer, a crash or a hang raises here."""
    return soaks[side].result()


def check_flat(before, after, replacements):
    assert after.descriptors <= before.descriptors
    assert after.threads <= before.threads
    assert after.memory - before.memory <= MEMORY_NOISE + replacements * KEPT_BY_A_REPLACEMENT
    kept = replacements * MAPPINGS_KEPT_BY_A_REPLACEMENT
    assert after.mappings - before.mappings <= MAPPINGS_NOISE + kept


def test_everything_happens(soak, side):
    assert COMMON_OUTCOMES | OUTCOMES[side] <= set(soak.outcomes)


def test_usage_is_flat_over_replacements(soak):
    check_flat(soak.warm, soak.replaced, soak.replacements)


def test_usage_is_flat_when_steady(soak):
    check_flat(soak.replaced, soak.steady, 0)
