"""The study's tasks, and which half each is in."""

from dataclasses import dataclass

MEMBERS = 8
DEVELOPMENT, HELD_OUT = "development", "held-out"
SEEDS = {DEVELOPMENT: range(1, 4), HELD_OUT: range(101, 106)}


@dataclass(frozen=True)
class Task:
    name: str
    half: str
    algorithm: str
    env: str
    budget: int  # environment steps in all, evaluation included
    floor: float  # the return of an agent that has learned nothing, which counts as 0
    good: float  # that of one that does the task, which counts as 1

    @property
    def member_steps(self) -> int:
        return self.budget // MEMBERS

    def normalised(self, score: float) -> float:
        return (score - self.floor) / (self.good - self.floor)


TASKS = {
    task.name: task
    for task in (
        Task("ppo-pendulum", DEVELOPMENT, "ppo", "Pendulum-v1", 480_000, -1200, -150),
        Task("dqn-lander", DEVELOPMENT, "dqn", "LunarLander-v3", 320_000, -180, 250),
        Task("td3-reacher", DEVELOPMENT, "td3", "Reacher-v5", 48_000, -12, -4),
        Task("ppo-lander", HELD_OUT, "ppo", "LunarLander-v3", 400_000, -180, 250),
        Task("dqn-acrobot", HELD_OUT, "dqn", "Acrobot-v1", 240_000, -500, -80),
        Task("sac-hopper", HELD_OUT, "sac", "Hopper-v5", 80_000, 20, 1000),
    )
}


def tasks_of(half: str) -> list[str]:
    return [name for name, task in TASKS.items() if task.half == half]
