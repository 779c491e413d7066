"""The results as Markdown."""

import platform
from collections.abc import Iterator
from statistics import mean

from benchmarking.libraries import AGILERL, OURS, SB3, Library
from benchmarking.pages import markdown_table
from benchmarking.speed.cases import Case
from benchmarking.speed.comparison import WORK, Comparison, steps_per_second, total
from benchmarking.speed.results import Measurement, hardware

Measured = dict[Case, Comparison]

COUNTS = {
    "env_steps": "Steps",
    "updates": "Updates",
    "update_rows": "Rows",
    "eval_episodes": "Eval. episodes",
    "eval_steps": "Eval. steps",
    "first_parameters": "First parameters",
    "mean_parameters": "Mean parameters",
}
PACKAGES = ("torch", "gymnasium", "numpy", "tensordict", "numba")
QUIET = 0.9  # The least CPU time over wall time in a run that had its core to itself.
FLAT = 0.02  # The most that resident memory may grow after the first quarter of a long run.


def report(measured: Measured) -> str:
    def against(peer: Library | None) -> Measured:
        return {c: sides for c, sides in measured.items() if (c.peer and c.peer.library) == peer}

    sections = [
        (f"Speed beside {AGILERL.label}", speed_table, against(AGILERL)),
        ("Work done", work_table, against(AGILERL)),
        (f"Beside one {SB3.label} run", baseline_table, against(SB3)),
        ("Peak memory", peak_table, against(AGILERL)),
        ("Memory over a long run", growth_table, against(None)),
    ]
    tables = [f"### {title}\n\n{table(cases)}" for title, table, cases in sections if cases]
    return "\n\n".join([setting(measured), *tables])


def setting(measured: Measured) -> str:
    dates = sorted({m["date"] for sides in measured.values() for m in sides.ours + sides.peer})
    lines = [
        f"Measured on {' and '.join(dates)}: {hardware()}, Python {platform.python_version()}."
    ]
    for library in dict.fromkeys([OURS, *(case.peer.library for case in measured if case.peer)]):
        versions = library.versions()
        packages = ", ".join(f"{name} {versions[name]}" for name in PACKAGES if name in versions)
        lines.append(f"Packages of {library.label}: {packages}.")
    if disturbed := [
        f"`{case.name}`"
        for case, sides in measured.items()
        if any(m["core_share"] < QUIET for m in sides.ours + sides.peer)
    ]:
        lines.append(f"**Unreliable times**, since the core was shared: {', '.join(disturbed)}.")
    return "\n".join(lines)


def speed_table(measured: Measured) -> str:
    def row(case: Case, sides: Comparison) -> list[str]:
        speedup, by_seed = f"**{sides.speedup:.2f}x**", sides.speedups_by_seed
        if len(by_seed) > 1:
            speedup += f" ({min(by_seed):.2f} to {max(by_seed):.2f}, {len(by_seed)} seeds)"
        work = [f"{WORK[key]} {share - 1:+.0%}" for key, share in sides.mismatches.items()]
        if sides.least_speedup < sides.speedup:
            work.append(f"at least {sides.least_speedup:.2f}x if equal")
        return [
            f"`{case.name}`: {case.description}",
            *(f"{steps_per_second(side):,.0f}" for side in (sides.ours, sides.peer)),
            speedup,
            f"{case.target:g}x, {sides.verdict(case.target)}" if case.target else "none",
            ", ".join(work) or "equal",
        ]

    header = ["Case", "Our steps/s", "AgileRL's", "Speed-up", "Target", "Our work against theirs"]
    return markdown_table(header, [row(case, sides) for case, sides in measured.items()])


def work_table(measured: Measured) -> str:
    def rows() -> Iterator[list[str]]:
        for case, sides in measured.items():
            yield [f"`{case.name}`", "ours", *work_cells(sides.ours)]
            yield ["", "AgileRL", *work_cells(sides.peer)]

    return markdown_table(["Case", "Side", "Seconds", *COUNTS.values(), "Best fitness"], rows())


def baseline_table(measured: Measured) -> str:
    def rows() -> Iterator[list[str]]:
        for case, sides in measured.items():
            members = sides.ours[0]["members"]
            yield [f"ours, all {members} members of {case.description}", *work_cells(sides.ours)]
            yield ["Stable-Baselines3, one agent", *work_cells(sides.peer)]

    return markdown_table(["Run", "Seconds", *COUNTS.values(), "Best fitness"], rows())


def work_cells(side: list[Measurement]) -> list[str]:
    """Means over seeds."""
    return [
        f"{total(side, 'seconds') / len(side):.1f}",
        *(f"{total(side, key) / len(side):,.0f}" for key in COUNTS),
        f"{total(side, 'best_fitness') / len(side):.1f}",
    ]


def peak_table(measured: Measured) -> str:
    def row(case: Case, sides: Comparison) -> list[str]:
        ours, peer = (max(m["peak_megabytes"] for m in side) for side in (sides.ours, sides.peer))
        return [f"`{case.name}`", f"{ours:,.0f}", f"{peer:,.0f}", verdict(ours <= peer)]

    header = ["Case", "Ours, MB", "AgileRL's, MB", "Target: no more"]
    return markdown_table(header, [row(case, sides) for case, sides in measured.items()])


def growth_table(measured: Measured) -> str:
    def row(case: Case, sides: Comparison) -> list[str]:
        megabytes = sides.ours[0]["megabytes"]
        size = len(megabytes)

        def by_quarter(values: list[float]) -> str:
            means = (mean(values[size * i // 4 : size * (i + 1) // 4]) for i in range(4))
            return ", ".join(f"{value:,.0f}" for value in means)

        growth = megabytes[-1] / megabytes[size // 4 - 1] - 1
        return [
            f"`{case.name}`: {case.description}",
            str(size),
            by_quarter([count / 1000 for count in sides.ours[0]["parameters"]]),
            by_quarter(megabytes),
            f"{growth:+.1%}",
            verdict(growth <= FLAT),
        ]

    header = ["Case", "Generations", "Thousand parameters by quarter", "MB by quarter"]
    header.append("Growth after the first quarter")
    rows = [row(case, sides) for case, sides in measured.items()]
    return markdown_table([*header, f"Target: within {FLAT:.0%}"], rows)


def verdict(met: bool) -> str:
    return "met" if met else "missed"
