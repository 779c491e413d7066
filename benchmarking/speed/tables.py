"""Each table of the results, as Markdown."""

from collections.abc import Iterator
from statistics import mean

from benchmarking.pages import markdown_table
from benchmarking.speed.cases import Case
from benchmarking.speed.comparison import WORK, Comparison, Measurement, average

Measured = dict[Case, Comparison]

PHASES = ("environment", "acting", "update", "evaluation", "evolution")
COUNTS = {
    "env_steps": "Steps",
    "updates": "Updates",
    "update_rows": "Rows",
    "eval_episodes": "Eval. episodes",
    "eval_steps": "Eval. steps",
    "first_parameters": "First parameters",
    "mean_parameters": "Mean parameters",
}
FLAT = 0.02  # The most that resident memory may grow after the first quarter of a long run.


def speed(measured: Measured) -> str:
    header = ["Case", "Ours", "AgileRL", "Speed-up", "Target", "Our work against theirs"]
    return markdown_table(header, (_ratio_row(case, sides) for case, sides in measured.items()))


def cores(measured: Measured) -> str:
    header = ["Case", "With", "Without", "Gain", "Target", "Work with against without"]
    return markdown_table(header, (_ratio_row(case, sides) for case, sides in measured.items()))


def split(measured: Measured) -> str:
    def row(case: Case, sides: Comparison) -> list[str]:
        phases = [average([m["phases"] for m in sides.ours], phase) for phase in PHASES]
        other = average(sides.ours, "seconds") - sum(phases)
        floor, bare = (average(sides.floor, key) for key in ("seconds", "environment_seconds"))
        return [
            f"`{case.name}`",
            *(f"{seconds:.2f}" for seconds in (*phases, other)),
            f"{bare:.2f} + {floor - bare:.2f} = **{floor:.2f}**",
            f"{sides.times_floor:.2f}x" if sides.times_floor else "unknown: the runs differed",
        ]

    header = ["Workload", *map(str.capitalize, PHASES), "Other"]
    header += ["Floor: environment + arithmetic", "Time over floor"]
    rate = mean(m["matmul_rate"] for sides in measured.values() for m in sides.floor) / 1e9
    table = markdown_table(header, (row(case, sides) for case, sides in measured.items()))
    return f"{table}\n\nOne core's float32 rate is about {rate:.0f} billion multiply-adds a second."


def libraries(measured: Measured) -> str:
    """These peers do not all train a population, so whole runs are compared, not steps a second."""

    def row(case: Case, sides: Comparison) -> list[str]:
        theirs, ratio = _seconds(sides.peer), 1 / sides.share("seconds")
        if compiling := average(sides.peer, "compile_seconds"):
            theirs += f", after {compiling:.1f} to compile"
        return [
            f"`{case.name}`",
            f"{case.peer.library.label}: {case.description}",
            _seconds(sides.ours),
            theirs,
            f"**{ratio:.2f}x**",
            f"finish first, {_verdict(ratio > case.target)}" if case.target else "none",
            ", ".join(_differences(sides)) or "equal",
        ]

    header = ["Case", "Peer", "Ours", "Theirs", "Theirs over ours", "Target"]
    rows = (row(case, sides) for case, sides in measured.items())
    return markdown_table([*header, "Our work against theirs"], rows)


def members(measured: Measured) -> str:
    def cells(side: Measurement) -> list[str]:
        return [
            f"{side['members']} members",
            f"{side['multiply_adds'] / 1e9:,.1f}",
            _seconds([side]),
            f"{side['peak_megabytes']:,.0f}",
            f"{above_imports(side):,.0f}",
        ]

    def above_imports(side: Measurement) -> float:
        return side["peak_megabytes"] - side["imports_megabytes"]

    def rows() -> Iterator[list[str]]:
        for case, sides in measured.items():
            (large,), (small,) = sides.ours, sides.peer
            size, work, time = map(sides.share, ("members", "multiply_adds", "seconds"))
            memory = above_imports(large) / above_imports(small)
            growths = work, time, sides.share("peak_megabytes"), memory
            yield [_title(case), *cells(small)]
            yield ["", *cells(large)]
            yield ["Growth", *(f"{growth:.2f}x" for growth in (size, *growths))]
            yield [
                "Target: at most linear",
                "",
                "",
                _verdict(time <= work),
                "",
                _verdict(memory <= size),
            ]

    header = ["Case", "Size", "Work, billion multiply-adds", "Time", "Peak MB", "MB above imports"]
    return markdown_table(header, rows())


def growth(measured: Measured) -> str:
    def row(case: Case, sides: Comparison) -> list[str]:
        megabytes = sides.ours[0]["megabytes"]
        size = len(megabytes)

        def by_quarter(values: list[float]) -> str:
            means = (mean(values[size * i // 4 : size * (i + 1) // 4]) for i in range(4))
            return ", ".join(f"{value:,.0f}" for value in means)

        growth = megabytes[-1] / megabytes[size // 4 - 1] - 1
        return [
            _title(case),
            str(size),
            by_quarter([count / 1000 for count in sides.ours[0]["parameters"]]),
            by_quarter(megabytes),
            f"{growth:+.1%}",
            _verdict(growth <= FLAT),
        ]

    header = ["Case", "Generations", "Thousand parameters by quarter", "MB by quarter"]
    header += ["Growth after the first quarter", f"Target: within {FLAT:.0%}"]
    return markdown_table(header, (row(case, sides) for case, sides in measured.items()))


def work(measured: Measured) -> str:
    """Means over seeds. A run that several cases share is listed once."""
    rows = {}
    for case, sides in measured.items():
        for run, side in (case.ours, sides.ours), (case.peer, sides.peer):
            counts = [f"{average(side, key):,.0f}" for key in COUNTS]
            fitness = f"{average(side, 'best_fitness'):.1f}"
            rows.setdefault(run, [f"`{case.name}`", run.library.label, *counts, fitness])
    return markdown_table(["Case", "Library", *COUNTS.values(), "Best fitness"], rows.values())


def peak(measured: Measured) -> str:
    def row(case: Case, sides: Comparison) -> list[str]:
        ours, peer = (max(m["peak_megabytes"] for m in side) for side in (sides.ours, sides.peer))
        return [f"`{case.name}`", f"{ours:,.0f}", f"{peer:,.0f}", _verdict(ours <= peer)]

    header = ["Case", "Ours, MB", "AgileRL's, MB", "Target: no more"]
    return markdown_table(header, (row(case, sides) for case, sides in measured.items()))


def _ratio_row(case: Case, sides: Comparison) -> list[str]:
    speedup, by_seed = f"**{sides.speedup:.2f}x**", sides.speedups_by_seed
    if len(by_seed) > 1:
        speedup += f" ({min(by_seed):.2f} to {max(by_seed):.2f}, {len(by_seed)} seeds)"
    notes = _differences(sides)
    if sides.least_speedup < sides.speedup:
        notes.append(f"at least {sides.least_speedup:.2f}x if equal")
    return [
        _title(case),
        _seconds(sides.ours),
        _seconds(sides.peer),
        speedup,
        f"{case.target:g}x, {sides.verdict(case.target)}" if case.target else "none",
        ", ".join(notes) or "equal",
    ]


def _differences(sides: Comparison) -> list[str]:
    def amount(share: float) -> str:
        if share == float("inf"):
            return "only ours"
        return f"{share:.1f}x" if share >= 2 else f"{share - 1:+.0%}"

    return [f"{WORK[key]} {amount(share)}" for key, share in sides.mismatches.items()]


def _seconds(side: list[Measurement]) -> str:
    times = [seconds for measurement in side for seconds in measurement["times"]]
    spread = f" ({min(times):.1f} to {max(times):.1f})" if len(times) > 1 else ""
    return f"{average(side, 'seconds'):.1f}{spread}"


def _title(case: Case) -> str:
    return f"`{case.name}`: {case.description}"


def _verdict(met: bool) -> str:
    return "met" if met else "missed"
