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
    workload_of = {system: workload for workload, group in groups for system in group}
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

    findings = Findings()
    for workload, (ours, *peers) in groups:
        title = f"`nn.Identity` on {workload.title}"
        group = [entries[each] for each in (ours, *peers)]
        findings.comparisons.append(Comparison(title, "µs a call", group))
        findings.targets += [
            Target(f"{title}: pyplex's time / {peer.name}", group[0].over(peer), at_most=0.1)
            for peer in group[1:]
        ]
    small, large = (entries[group[0]] for _, group in groups)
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
