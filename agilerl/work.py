"""How much work this process has done, so that benchmarks can show that it is equal."""

from collections import Counter

__all__ = ["counters"]

#: `env_steps`, `updates`, `update_rows`, `eval_episodes` and `eval_steps`, summed over members.
counters: Counter[str] = Counter()
