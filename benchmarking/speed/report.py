"""The results as a section of Markdown: where they were measured, and a table for each topic."""

import platform
from collections.abc import Callable

from benchmarking.libraries import AGILERL, OURS
from benchmarking.speed import tables
from benchmarking.speed.cases import Case, Topic
from benchmarking.speed.machine import hardware
from benchmarking.speed.tables import Measured

PACKAGES = ("torch", "gymnasium", "numpy", "llvmlite")
QUIET = 0.9  # The least CPU time over wall time in a run that had its core to itself.


def about(*topics: Topic) -> Callable[[Case], bool]:
    return lambda case: case.topic in topics


SECTIONS = [
    (f"Beside {AGILERL.label}", tables.speed, about(Topic.TARGETS)),
    ("Where the time goes", tables.split, lambda case: case.floor is not None),
    ("Beside other libraries", tables.libraries, about(Topic.LIBRARIES)),
    ("More members", tables.members, about(Topic.MEMBERS)),
    ("Two cores", tables.cores, about(Topic.CORES)),
    (f"Variations, beside {AGILERL.label}", tables.speed, about(Topic.VARIANTS)),
    ("Memory over a long run", tables.growth, about(Topic.LONG_RUNS)),
]
DETAILS = [
    ("Work done, and fitness", tables.work, about(Topic.TARGETS, Topic.LIBRARIES, Topic.VARIANTS)),
    (f"Peak memory beside {AGILERL.label}", tables.peak, about(Topic.TARGETS, Topic.VARIANTS)),
]
HEADED = "### {title}\n\n{table}"
FOLDED = "<details>\n<summary>{title}</summary>\n\n{table}\n\n</details>"


def report(measured: Measured) -> str:
    parts = [setting(measured)]
    for layout, sections in (HEADED, SECTIONS), (FOLDED, DETAILS):
        for title, table, belongs in sections:
            if cases := {case: sides for case, sides in measured.items() if belongs(case)}:
                parts.append(layout.format(title=title, table=table(cases)))
    return "\n\n".join(parts)


def setting(measured: Measured) -> str:
    taken = [
        (case, run, measurement)
        for case, sides in measured.items()
        for run, side in [
            (case.ours, sides.ours),
            (case.peer, sides.peer),
            (case.floor, sides.floor),
        ]
        for measurement in side
    ]
    dates = " and ".join(sorted({measurement["date"] for *_, measurement in taken}))
    versions = OURS.versions()
    packages = ", ".join(f"{name} {versions[name]}" for name in PACKAGES if name in versions)
    lines = [
        f"Measured on {dates}: {hardware()}, Python {platform.python_version()}, {packages}.",
        "Times are in seconds. A repeated run gives its median, with the range in brackets.",
    ]
    if (count := len({m["code"] for _, run, m in taken if run.library == OURS})) > 1:
        lines.append(f"**Our figures come from {count} versions of the code.**")
    # With more cores, a process may be waiting for another of the same run.
    disturbed = dict.fromkeys(
        f"`{case.name}`"
        for case, run, measurement in taken
        if run.ranks * run.cores == 1 and measurement["core_share"] < QUIET
    )
    if disturbed:
        lines.append(f"**Unreliable times**, since the core was shared: {', '.join(disturbed)}.")
    return "\n".join(lines)
