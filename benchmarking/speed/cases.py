"""What is compared with what, and the target for each comparison."""

from dataclasses import dataclass

from benchmarking.libraries import AGILERL, OURS, SB3, Library


@dataclass(frozen=True)
class Run:
    """A job from `benchmarking.speed.jobs`, on one library."""

    library: Library
    job: str
    cold: bool = False  # Start with an empty compile cache.


@dataclass(frozen=True)
class Case:
    """One row of the results. Cases that name the same run share its measurement."""

    name: str
    description: str
    ours: Run
    peer: Run | None = None
    target: float | None = None  # Our steps a second over the peer's.
    headline: bool = False  # Repeated for each of `--seeds`.

    @property
    def runs(self) -> list[Run]:
        return [self.peer, self.ours] if self.peer else [self.ours]


def versus(job: str, description: str, target: float | None = None, headline: bool = False) -> Case:
    return Case(job, description, Run(OURS, job), Run(AGILERL, job), target, headline)


def on_own_env(case: Case) -> Case:
    """The peer needs no second run: its `make_vect_envs` gave it this very environment."""
    job = f"{case.name}-own-env"
    return Case(job, f"`{case.name}` on a user's `SyncVectorEnv`", Run(OURS, job), case.peer)


HEADLINE = [
    versus("ppo-cartpole", "8 PPO members; widths and `lr` mutate", 7, headline=True),
    versus("ppo-mixed", "batch size and learn step mutate too", 5, headline=True),
    versus("ppo-diverse", "no two members alike", 2, headline=True),
    versus("dqn-lander", "6 double DQN members on LunarLander", 3, headline=True),
]
CASES = [
    *HEADLINE,
    versus("ppo-handwritten", "hand-written loop, one `ppo-cartpole` member", 1.3),
    versus("dqn-handwritten", "hand-written loop, one `dqn-lander` member", 1.3),
    versus("ppo-cnn", "4 CNN members, 16x16 images, generations of 3,072 steps", 1),
    versus("dqn-cnn", "4 CNN members, 16x16 images, generations of 1,024 steps", 1),
    *map(on_own_env, HEADLINE),
    versus("ppo-cartpole-wide", "width 256, generations of 2,048 steps"),
    versus("ppo-mixed-wide", "width 256, generations of 2,048 steps"),
    versus("dqn-lander-wide", "width 256, generations of 128 steps"),
    Case(
        "ppo-cartpole-cold",
        "`ppo-cartpole` with an empty compile cache",
        Run(OURS, "ppo-cartpole", cold=True),
        Run(AGILERL, "ppo-cartpole"),
    ),
    Case("ppo-sb3", "`ppo-cartpole`", Run(OURS, "ppo-cartpole"), Run(SB3, "ppo-sb3")),
    Case("ppo-long", "8 PPO members, generations of 1,024 steps", Run(OURS, "ppo-long")),
    Case("dqn-long", "6 DQN members, generations of 32 steps", Run(OURS, "dqn-long")),
    Case("ppo-long-capped", "networks cannot outgrow their start", Run(OURS, "ppo-long-capped")),
    Case("dqn-long-capped", "networks cannot outgrow their start", Run(OURS, "dqn-long-capped")),
]
