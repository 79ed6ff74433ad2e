"""What one call costs when the model does nothing, and what its lease costs."""

from benchmarks import contenders, footprint, workloads
from benchmarks.contenders import Contender
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import Settings
from benchmarks.workloads import MIB

SIZES = (64, 64 * MIB)


def measure(settings: Settings) -> Findings:
    groups = [
        (
            workloads.identity(settings.folder, size),
            [
                contenders.pyplex(settings, 1),
                contenders.forked_pool(settings, 1, shared=False),
                contenders.forked_pool(settings, 1, shared=True),
            ],
        )
        for size in SIZES
    ]
    field = {contender: workload for workload, group in groups for contender in group}
    lease = Contender("pyplex", 1, [[settings.build / "benchmarks/lease_worker"]])
    allocations: list[float] = []

    def microseconds(contender: Contender) -> float:
        rate = contender.run(settings.seconds / 2)
        if contender is lease:
            allocations.extend(map(float, lease.ask("allocations")))
        else:
            contender.check(field[contender])
        return 1e6 / rate

    with contenders.serving(list(field.items())), lease:
        interleave([*field, lease], 1, microseconds)
        allocations.clear()
        times = interleave([*field, lease], settings.rounds, microseconds)
        entries = {each: Entry(each.name, times[each]) for each in times}
        for contender in field:
            entries[contender].memory_mib = footprint.alone_mib(contender.pids)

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
