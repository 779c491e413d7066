"""The Dockerfiles that need no build: a base image, a working directory and copied files."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from agilerl.coding._task_file import read_text
from agilerl.coding._tasks import Task
from agilerl.errors import TaskError

_WORKDIR = "/app"  # unless the task names one
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_WITHOUT_EFFECT = ("LABEL", "MAINTAINER", "EXPOSE", "CMD")  # Harbor replaces the command
_ADVICE = "Bubblewrap builds no images: simplify the task, or use --sandbox docker."


@dataclass
class Layout:
    workdir: str = _WORKDIR
    env: dict[str, str] = field(default_factory=lambda: {"PATH": _PATH})
    #: Each file, link and folder, with its place in the sandbox. A folder is not its contents.
    copies: list[tuple[Path, PurePosixPath]] = field(default_factory=list)
    modes: dict[PurePosixPath, int] = field(default_factory=dict)  # where --chmod sets them
    arguments: dict[str, str] = field(default_factory=dict)
    has_workdir: bool = False


def layout_of(task: Task) -> Layout:
    context, own, layout = task.path / "environment", task.settings.environment, Layout()
    for compose in context.glob("docker-compose.y*ml"):
        raise TaskError(f"{compose} needs containers. {_ADVICE}")
    if (file := context / "Dockerfile").exists():
        stages = 0
        for line, word, rest in _instructions(read_text(file)):
            stages += word == "FROM"
            try:
                _apply(layout, context, word, rest, stages)
            except ValueError as error:
                raise TaskError(f"{file}, line {line}: {error}") from error
    elif not own.docker_image:
        raise TaskError(f"{file} is missing, and task.toml has no environment.docker_image.")
    layout.workdir = _inside("/", own.workdir or layout.workdir)
    if layout.workdir == "/":
        raise TaskError(f"{task.path} works in /, which is read-only here. Give it a WORKDIR.")
    if context.is_dir() and not file.exists():
        _copy(layout, context, ["."], layout.workdir)
    layout.env |= own.env
    return layout


def _instructions(text: str) -> Iterator[tuple[int, str, str]]:
    start, joined = 0, ""
    for number, line in enumerate(map(str.strip, [*text.split("\n"), "LABEL"]), 1):
        if line and not line.startswith("#"):
            start, joined = start or number, joined + line.removesuffix("\\")
            if not line.endswith("\\"):
                word, *rest = joined.split(None, 1)
                yield start, word.upper(), "".join(rest)
                start, joined = 0, ""


def _apply(layout: Layout, context: Path, word: str, rest: str, stages: int) -> None:
    if word in _WITHOUT_EFFECT or (word == "FROM" and stages == 1):
        return
    if word not in ("WORKDIR", "COPY", "ENV", "ARG"):
        raise ValueError(f"{'a second FROM' if word == 'FROM' else word} needs a build. {_ADVICE}")
    mode = None
    while flag := re.match(r"--(?:chmod=([0-7]{3,4})|link|chown=(?:root|0)(?::root|:0)?)\s+", rest):
        mode, rest = int(flag[1], 8) if flag[1] else mode, rest[flag.end() :]
    if beyond := re.search(r"<<|^--[\w=]+|\\\$|'[^']*\$", rest):
        raise ValueError(f"{word} with {beyond[0]} needs a build. {_ADVICE}")
    words = list(map(str, json.loads(rest))) if rest.startswith('["') else shlex.split(rest)
    words = [_expanded(own, layout.arguments | layout.env) for own in words]
    if len(words) < 1 + (word == "COPY"):
        raise ValueError(f"{word} lacks an argument.")
    if word == "WORKDIR":
        layout.workdir = _inside(layout.workdir if layout.has_workdir else "/", " ".join(words))
        layout.has_workdir = True
    elif word == "COPY":
        before = len(layout.copies)
        _copy(layout, context, words[:-1], words[-1])
        layout.modes |= {own: mode for _, own in layout.copies[before:] if mode is not None}
    elif word == "ARG" or "=" in words[0]:
        known = layout.arguments if word == "ARG" else layout.env
        known |= dict(pair.partition("=")[::2] for pair in words)
    else:
        layout.env[words[0]] = " ".join(words[1:])


def _expanded(word: str, known: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        if not (name := found[1] or found[2]):
            raise ValueError(f"{word} needs a build. {_ADVICE}")
        return known.get(name) or found[3] or ""

    return re.sub(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\}|\{)", value, word)


def _copy(layout: Layout, context: Path, patterns: list[str], target: str) -> None:
    place, ignored = PurePosixPath(_inside(layout.workdir, target)), _ignore_rules(context)
    folders = {PurePosixPath(layout.workdir), *(p for _, own in layout.copies for p in own.parents)}
    for pattern in (_inside("/", own)[1:] for own in patterns):
        if not (sources := sorted(context.glob(pattern)) if pattern else [context]):
            raise ValueError(f"{pattern} is not in {context}, and COPY takes nothing from outside.")
        is_folder = target.endswith("/") or place in folders or len(sources) + len(patterns) > 2
        for source in sources:
            if not (real := source.resolve()).is_relative_to(context.resolve()):
                raise ValueError(f"{source} is a link that leads out of {context}.")
            if source.is_dir():
                inner = sorted(path.relative_to(real) for path in real.rglob("*"))
                found = [(source, real, place), *((source / p, real / p, place / p) for p in inner)]
            else:
                found = [(source, real, place / source.name if is_folder else place)]
            for named, path, own in found:
                name = named.relative_to(context).as_posix()
                verdicts = [drops for rule, drops in ignored if rule.fullmatch(name)]
                if own.name and not (verdicts and verdicts[-1]):
                    layout.copies.append((path, own))


def _ignore_rules(context: Path) -> list[tuple[re.Pattern[str], bool]]:
    """Those of `.dockerignore`, each with whether it drops a path or takes it back."""
    file, rules = context / ".dockerignore", []
    wild = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    for line in map(str.strip, read_text(file).split("\n") if file.exists() else ()):
        if line and not line.startswith("#"):
            parts = re.findall(r"\*\*/?|\[\^?[\w.-]+\]|.", _inside("/", line.lstrip("!"))[1:])
            body = "".join(wild.get(p, p if len(p) > 1 else re.escape(p)) for p in parts)
            try:
                rules.append((re.compile(f"{body}(/.*)?"), not line.startswith("!")))
            except re.error as error:
                raise TaskError(f"{file}: {line} is no pattern: {error.msg}.") from error
    return rules


def _inside(folder: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")
