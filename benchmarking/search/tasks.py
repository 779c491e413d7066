"""The study's tasks, and whether the default was developed on each or is judged on it."""

from dataclasses import dataclass

MEMBERS = 8
DEVELOPMENT, HELD_OUT = "development", "held-out"
PARTS = HELD_OUT, DEVELOPMENT  # on which all methods run
RECOVERY = "recovery"  # held out too, for the bad start alone


@dataclass(frozen=True)
class Task:
    name: str
    part: str
    algorithm: str
    env: str
    budget: int  # environment steps in all, evaluation included
    floor: float  # the return of an agent that has learned nothing, which counts as 0
    good: float  # that of one that does the task, which counts as 1
    seeds: range

    @property
    def member_steps(self) -> int:
        return self.budget // MEMBERS

    def normalised(self, score: float) -> float:
        return (score - self.floor) / (self.good - self.floor)


_FIRST, _SECOND, _FRESH = range(1, 4), range(101, 104), range(201, 206)
TASKS = {
    task.name: task
    for task in (
        Task("ppo-pendulum", DEVELOPMENT, "ppo", "Pendulum-v1", 480_000, -1200, -150, _FIRST),
        Task("dqn-lander", DEVELOPMENT, "dqn", "LunarLander-v3", 320_000, -180, 250, _FIRST),
        Task("td3-reacher", DEVELOPMENT, "td3", "Reacher-v5", 48_000, -12, -4, _FIRST),
        Task("ppo-lander", DEVELOPMENT, "ppo", "LunarLander-v3", 400_000, -180, 250, _SECOND),
        Task("dqn-acrobot", DEVELOPMENT, "dqn", "Acrobot-v1", 240_000, -500, -80, _SECOND),
        Task("sac-hopper", DEVELOPMENT, "sac", "Hopper-v5", 80_000, 20, 1000, _SECOND),
        Task("ppo-walker", HELD_OUT, "ppo", "Walker2d-v5", 320_000, 0, 1000, _FRESH),
        Task("dqn-cartpole", HELD_OUT, "dqn", "CartPole-v1", 120_000, 20, 500, _FRESH),
        Task("sac-pusher", HELD_OUT, "sac", "Pusher-v5", 48_000, -55, -25, _FRESH),
        Task("ppo-cheetah", RECOVERY, "ppo", "HalfCheetah-v5", 400_000, 0, 1000, _FRESH),
        Task("td3-pole", RECOVERY, "td3", "InvertedPendulum-v5", 64_000, 10, 1000, _FRESH),
        Task("sac-lander", RECOVERY, "sac", "LunarLanderContinuous-v3", 96_000, -250, 250, _FRESH),
    )
}


def tasks_of(part: str) -> list[str]:
    return [name for name, task in TASKS.items() if task.part == part]
