"""How much work this process has done and where its time went, for benchmarks and profiles."""

from collections import Counter, defaultdict
from contextlib import ContextDecorator
from time import perf_counter

__all__ = ["counters", "seconds"]

#: `env_steps`, `updates`, `update_rows`, `eval_episodes` and `eval_steps`, summed over members.
counters: Counter[str] = Counter()
#: The built-in loops' time in `environment`, `acting`, `update`, `evaluation` and `evolution`.
#: No second counts twice: stepping an evaluation episode is `environment`.
seconds: defaultdict[str, float] = defaultdict(float)


class _Phase(ContextDecorator):
    """A context whose time is added to `seconds`, less that of the phases inside it."""

    _open: list[str] = []  # noqa: RUF012
    _since = 0.0

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._book()
        self._open.append(self._name)

    def __exit__(self, *_: object) -> None:
        self._book()
        self._open.pop()

    def _book(self) -> None:
        now = perf_counter()
        for name in self._open[-1:]:
            seconds[name] += now - _Phase._since
        _Phase._since = now


ENVIRONMENT, ACTING, UPDATE, EVALUATION, EVOLUTION = map(
    _Phase, ("environment", "acting", "update", "evaluation", "evolution")
)
