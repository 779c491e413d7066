"""The speed-up in one case, and whether both sides did the same work for it."""

from dataclasses import dataclass

from benchmarking.speed.results import Measurement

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


def total(measurements: list[Measurement], key: str) -> float:
    return sum(measurement.get(key, 0) for measurement in measurements)


def steps_per_second(measurements: list[Measurement]) -> float:
    return total(measurements, "env_steps") / total(measurements, "seconds")


@dataclass(frozen=True)
class Comparison:
    """Both sides' measurements, one for each seed. Counts and times are summed over seeds."""

    ours: list[Measurement]
    peer: list[Measurement]

    @property
    def speedup(self) -> float:
        return steps_per_second(self.ours) / steps_per_second(self.peer)

    @property
    def speedups_by_seed(self) -> list[float]:
        pairs = zip(self.ours, self.peer, strict=True)
        return [Comparison([ours], [peer]).speedup for ours, peer in pairs]

    @property
    def mismatches(self) -> dict[str, float]:
        """Our count over the peer's, for each count that differs by more than the tolerance."""
        shares = {}
        for key in WORK:
            ours, peer = total(self.ours, key), total(self.peer, key)
            if abs(ours - peer) > TOLERANCE * peer:
                shares[key] = ours / peer if peer else float("inf")
        return shares

    @property
    def least_speedup(self) -> float:
        """The speed-up if all our time grew with the count in which we fell furthest short."""
        steps = total(self.ours, "env_steps") / total(self.peer, "env_steps")
        return self.speedup / steps * min([steps, *self.mismatches.values()])

    def verdict(self, target: float) -> str:
        if self.least_speedup >= target:
            return "met"
        return "not shown: less work" if self.speedup >= target else "missed"
