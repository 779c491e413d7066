"""`task.toml`, as far as its keys matter here. As in Harbor, one that is unknown is no error."""

import re
import tomllib
import warnings
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from agilerl.errors import TaskError, nearest_name

LARGEST_TEXT = 2**20
_FROM_HOST = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 as Windows' editors save it."""
    try:
        if not path.is_file():
            raise TaskError(f"{path} is missing.")
        if path.stat().st_size > LARGEST_TEXT:
            raise TaskError(f"{path} is over 1 MiB.")
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise TaskError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise TaskError(f"{path} is not UTF-8. Save it as that.") from error
    if "\0" in text:
        raise TaskError(f"{path} is not text: it has a null byte.")
    return text.replace("\r\n", "\n")


def _megabytes(size: Any) -> Any:
    if not (found := re.fullmatch(r"\s*(\d+\.?\d*)\s*([GMK])\s*", str(size).upper())):
        raise ValueError("should be a size such as '2G' or '512M'")
    return int(float(found[1]) * {"G": 1024, "M": 1, "K": 1 / 1024}[found[2]])


def _without_host(value: str) -> str:
    if "\0" in value:
        raise ValueError("should have no null byte")
    if (found := _FROM_HOST.fullmatch(value)) and found[2] is None:
        raise ValueError("needs a default, as in ${NAME:-value}: a sandbox sees no host's variable")
    return found[2] if found else value


_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Size = Annotated[int, Field(gt=0)]
_Variables = dict[
    Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, AfterValidator(_without_host)]
]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")


class _Agent(_Table):
    timeout_sec: _Seconds | None = None
    user: str | int | None = None


class _Verifier(_Agent):
    timeout_sec: _Seconds = 600
    env: _Variables = {}
    environment_mode: str | None = None
    environment: dict[str, Any] | None = None
    collect: list[Any] = []


class _Solution(_Table):
    env: _Variables = {}


class _Environment(_Table):
    docker_image: str | None = None
    build_timeout_sec: _Seconds = 600
    workdir: Annotated[str, Field(pattern=r"^/[^\x00]*$")] | None = None
    env: _Variables = {}
    memory_mb: _Size | None = None
    storage_mb: _Size | None = None
    memory: Annotated[_Size, BeforeValidator(_megabytes)] | None = None  # their older names
    storage: Annotated[_Size, BeforeValidator(_megabytes)] | None = None
    os: str = "linux"
    gpus: int | None = None
    tpu: dict[str, Any] | None = None
    healthcheck: dict[str, Any] | None = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None


class TaskFile(_Table):
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    solution: _Solution = _Solution()
    environment: _Environment = _Environment()
    steps: list[Any] = []


def read_task_file(path: Path) -> TaskFile:
    try:
        file = TaskFile.model_validate(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TaskError(f"{path} is not valid TOML: {error}.") from error
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        reason = re.sub(r"^(Input|String|Value error,) | or instance of \w+", "", first["msg"])
        key = ".".join(map(str, first["loc"]))
        raise TaskError(f"{path}: {key} {reason}. It is {first['input']!r:.60}.") from None
    tables = {f"{name}.": own for name, own in file if isinstance(own, _Table)}
    for prefix, table in ({"": file} | tables).items():
        for key in table.model_extra or ():
            if key != "cpus" and (meant := nearest_name(key, type(table).model_fields)):
                message = f"{path}: {prefix}{key} is not read. Did you mean {meant}?"
                warnings.warn(message, stacklevel=2)
    _refuse_unsupported(file, path)
    return file


def _refuse_unsupported(file: TaskFile, path: Path) -> None:
    verifier, environment = file.verifier, file.environment
    used = {
        "steps": file.steps,
        "verifier.environment": verifier.environment is not None,
        "verifier.environment_mode": verifier.environment_mode not in (None, "shared"),
        "verifier.collect": verifier.collect,
        "environment.os": environment.os.lower() != "linux",
        "environment.mcp_servers": environment.mcp_servers,
        "environment.skills_dir": environment.skills_dir,
    }
    for key in filter(used.get, used):
        raise TaskError(
            f"{path}: {key} is not supported. A task here is one instruction on Linux, with "
            "tests that run in its own environment."
        )
