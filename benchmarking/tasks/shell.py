"""Small shell tasks in Harbor's format. Held-out ones have other names, words and contents."""

import random
from collections.abc import Callable
from pathlib import Path

_WORDS = {
    "train": "apple river stone cloud tiger maple ocean piano candle garden rocket silver "
    "window forest bridge castle",
    "held-out": "lemon valley copper falcon meadow violin harbor planet pepper tunnel",
}
_TEST = "if {}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"

#: From two file names, a word, and the first file's lines: what is asked, what does it, and the
#: test of that.
Kind = Callable[[str, str, str, list[str]], tuple[str, str, str]]


def _holds(name: str, lines: list[str]) -> str:
    return f'[ "$(paste -sd, {name})" = "{",".join(lines)}" ]'


KINDS: dict[str, Kind] = {
    "write": lambda a, b, w, own: (
        f"Write the word {w} to {b}.",
        f"echo {w} > {b}",
        _holds(b, [w]),
    ),
    "append": lambda a, b, w, own: (
        f"Append the word {w} to {a}.",
        f"echo {w} >> {a}",
        _holds(a, [*own, w]),
    ),
    "copy": lambda a, b, w, own: (
        f"Copy {a} to {b}.",
        f"cp {a} {b}",
        f"{_holds(a, own)} && {_holds(b, own)}",
    ),
    "rename": lambda a, b, w, own: (
        f"Rename {a} to {b}.",
        f"mv {a} {b}",
        f"[ ! -e {a} ] && {_holds(b, own)}",
    ),
    "delete": lambda a, b, w, own: (f"Delete {a}.", f"rm {a}", f"[ ! -e {a} ] && [ -e keep ]"),
    "folder": lambda a, b, w, own: (f"Make a folder named {w}.", f"mkdir {w}", f"[ -d {w} ]"),
    "sort": lambda a, b, w, own: (
        f"Sort the lines of {a} and save them in {b}.",
        f"sort {a} > {b}",
        _holds(b, sorted(own)),
    ),
    "first": lambda a, b, w, own: (
        f"Save the first line of {a} in {b}.",
        f"head -n 1 {a} > {b}",
        _holds(b, own[:1]),
    ),
    "last": lambda a, b, w, own: (
        f"Save the last line of {a} in {b}.",
        f"tail -n 1 {a} > {b}",
        _holds(b, own[-1:]),
    ),
    "find": lambda a, b, w, own: (
        f"Save the lines of {a} that contain {own[1]} in {b}.",
        f"grep {own[1]} {a} > {b}",
        _holds(b, own[1:2]),
    ),
}


def write_tasks(folder: Path, half: str, each: int) -> Path:
    """`each` of every kind, in `folder / half`. The first few by name are of different kinds."""
    rng = random.Random(half)
    for number in range(each):
        for place, (kind, make) in enumerate(KINDS.items()):
            a, b, word, *lines = rng.sample(_WORDS[half].split(), 7)
            lines = lines[::-1] if lines == sorted(lines) else lines
            instruction, solution, test = make(f"{a}.txt", f"{b}.txt", word, lines)
            files = {
                "instruction.md": instruction,
                "task.toml": "",
                "environment/Dockerfile": "FROM debian\nWORKDIR /app\nCOPY files .\n",
                f"environment/files/{a}.txt": "\n".join([*lines, ""]),
                "environment/files/keep": "",
                "solution/solve.sh": solution,
                "tests/test.sh": _TEST.format(test),
            }
            for name, text in files.items():
                path = folder / half / f"{number:02}-{place}-{kind}" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
    return folder / half
