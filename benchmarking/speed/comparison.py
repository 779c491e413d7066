"""The speed-up in one case, and whether both sides did the same work for it."""

from dataclasses import dataclass, field
from typing import Any

Measurement = dict[str, Any]

# The counts that make work equal. Evaluation steps are not among them: they follow the policy.
WORK = {
    "env_steps": "steps",
    "updates": "updates",
    "update_rows": "rows",
    "eval_episodes": "evaluation episodes",
    "first_parameters": "first parameters",
    "mean_parameters": "mean parameters",
}
TOLERANCE = 0.02
NEAR_FLOOR = 1.5  # A workload that takes at most this many times its floor has met its target.


def total(measurements: list[Measurement], key: str) -> float:
    return sum(measurement.get(key, 0) for measurement in measurements)


def average(measurements: list[Measurement], key: str) -> float:
    return total(measurements, key) / len(measurements)


@dataclass(frozen=True)
class Comparison:
    """Each side's measurements, one for each seed. Counts and times are summed over seeds."""

    ours: list[Measurement]
    peer: list[Measurement]
    floor: list[Measurement] = field(default_factory=list)

    def share(self, key: str) -> float:
        """Our amount of something over the peer's."""
        ours, peer = total(self.ours, key), total(self.peer, key)
        if ours == peer:
            return 1
        return ours / peer if peer else float("inf")

    @property
    def speedup(self) -> float:
        """Our steps a second over the peer's."""
        return self.share("env_steps") / self.share("seconds")

    @property
    def speedups_by_seed(self) -> list[float]:
        pairs = zip(self.ours, self.peer, strict=True)
        return [Comparison([ours], [peer]).speedup for ours, peer in pairs]

    @property
    def mismatches(self) -> dict[str, float]:
        """The share of each count that differs by more than the tolerance."""
        return {key: self.share(key) for key in WORK if abs(self.share(key) - 1) > TOLERANCE}

    @property
    def least_speedup(self) -> float:
        """The speed-up if all our time grew with the count in which we fell furthest short."""
        return min([self.share("env_steps"), *self.mismatches.values()]) / self.share("seconds")

    @property
    def times_floor(self) -> float | None:
        """Our time over the floor, if that was measured on a run that did just what ours did."""
        same = Comparison(self.ours, self.floor)
        if self.floor and all(same.share(key) == 1 for key in ("updates", "eval_steps")):
            return same.share("seconds")
        return None

    def verdict(self, target: float) -> str:
        if self.least_speedup >= target:
            return "met by the ratio" if self.floor else "met"
        if self.times_floor is not None and self.times_floor <= NEAR_FLOOR:
            return "met by the floor"
        return "not shown: less work" if self.speedup >= target else "missed"
