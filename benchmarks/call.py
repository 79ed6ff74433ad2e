"""What one call costs when the model does nothing, and what its lease costs."""

from benchmarks import footprint, systems, workloads
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import Settings
from benchmarks.systems import System
from benchmarks.workloads import MIB

SIZES = (64, 64 * MIB)


def measure(settings: Settings) -> Findings:
    groups = [
        (
            workloads.identity(settings.folder, size),
            [
                systems.pyplex(settings, 1),
                systems.forked_pool(settings, 1, shared=False),
                systems.forked_pool(settings, 1, shared=True),
            ],
        )
        for size in SIZES
    ]
    # With several compute threads, or a deadline, a call runs on the interpreter's own thread.
    handing_off = [systems.pyplex_with_defaults(settings, deadline) for deadline in (False, True)]
    workload_of = {system: workload for workload, group in groups for system in group}
    workload_of.update(dict.fromkeys(handing_off, groups[0][0]))
    lease = System("pyplex", 1, [[settings.build / "benchmarks/lease_worker"]])
    allocations: list[float] = []

    def microseconds(system: System) -> float:
        rate = system.run(settings.seconds / 2)
        if system is lease:
            allocations.extend(map(float, lease.ask("allocations")))
        else:
            system.check(workload_of[system])
        return 1e6 / rate

    with systems.serving(list(workload_of.items())), lease:
        interleave([*workload_of, lease], 1, microseconds)
        allocations.clear()
        times = interleave([*workload_of, lease], settings.rounds, microseconds)
        entries = {each: Entry(each.name, times[each]) for each in times}
        for system in workload_of:
            entries[system].memory_mib = footprint.alone_mib(system.pids)

    (small, *small_peers), (large, *large_peers) = (
        [entries[each] for each in group] for _, group in groups
    )
    small_title, large_title = (f"`nn.Identity` on {workload.title}" for workload, _ in groups)
    defaults, deadline = (entries[each] for each in handing_off)
    small.name = large.name = "pyplex, with one compute thread"
    findings = Findings(
        [
            Comparison(small_title, "µs a call", [small, defaults, deadline, *small_peers]),
            Comparison(large_title, "µs a call", [large, *large_peers]),
        ]
    )
    forked = min(small_peers, key=Entry.median)
    findings.targets += [
        Target(f"{small_title}: {ours.name} / {forked.name}", ours.over(forked), at_most=most)
        for ours, most in ((defaults, 1 / 8), (deadline, 1 / 8), (small, 1 / 15))
    ]
    findings.targets += [
        Target(f"{large_title}: pyplex's time / {peer.name}", large.over(peer), at_most=0.1)
        for peer in large_peers
    ]
    title = "Taking and returning a free interpreter"
    findings.comparisons.append(Comparison(title, "µs", [entries[lease]]))
    findings.targets += [
        Target(
            "`nn.Identity`: pyplex's time for 64 MiB / 64 bytes", large.over(small), at_most=1.1
        ),
        Target(f"{title} / that call", entries[lease].over(small), below=0.05),
        Target(f"{title}: allocations, in the worst round", [max(allocations)], at_most=0),
    ]
    return findings
