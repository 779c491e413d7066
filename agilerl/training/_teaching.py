"""What the off-policy loop does for agents that have a teacher, and for no others.

All of its state is on the agents and in the replay buffer, so a run resumes without it.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from agilerl import work
from agilerl.algorithms.core._acting import legal, observed
from agilerl.algorithms.core._annealing import linear
from agilerl.algorithms.core._grouping import Group
from agilerl.algorithms.core._q_learning import epsilon_greedy
from agilerl.algorithms.qdagger import QDagger
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._evaluation import mean_returns
from agilerl.spaces._actions import to_env, to_space
from agilerl.spaces._observations import first_leaf, map_tree
from agilerl.vector._lanes import Lanes

if TYPE_CHECKING:
    from agilerl.training._off_policy import OffPolicyTrainer

#: Offline updates that go together. A target network moves only between such runs.
_UPDATES_AT_ONCE = 50


def teach(trainer: "OffPolicyTrainer", group: Group) -> None:
    """Score the teacher, let it fill the replay buffer, and train its new students on that."""
    if isinstance(group.cohort.lead, QDagger):
        new = [member for member in group.members if member.teacher_return is None]
        if new:
            returns = _score(trainer, group, max(member.teacher_eval_episodes for member in new))
            _demonstrate(trainer, group, max(member.teacher_steps for member in new))
            _learn_offline(trainer, group, new)
            for member in new:
                member.teacher_return = float(np.mean(returns[: member.teacher_eval_episodes]))


def note_returns(cohort: Cohort, returns: Sequence[Sequence[float]]) -> None:
    """`returns` are those of each member's training episodes in this generation."""
    if isinstance(cohort.lead, QDagger):
        for member, own in zip(cohort.members, returns, strict=True):
            member._wean(own)


def _actions(student: QDagger, obs: Any, mask: Tensor | None, epsilon: float = 0) -> np.ndarray:
    """The teacher's, for lanes [member, env]."""
    values = student._teacher.preferences(map_tree(lambda t: t.flatten(0, 1), obs))
    values = values.unflatten(0, first_leaf(obs).shape[:2])
    chosen = epsilon_greedy(values, mask, values.new_full((1,), epsilon) if epsilon else None)
    return to_env(student.action_space, to_space(student.action_space, chosen))


@work.EVALUATION
def _score(trainer: "OffPolicyTrainer", group: Group, episodes: int) -> list[float]:
    """The returns of at least this many of the teacher's episodes."""
    cohort, returns = group.cohort, list[float]()

    def act(lanes: Lanes, live: np.ndarray) -> np.ndarray:
        trainer.world.check()
        obs = observed(cohort, lanes.obs, trainer.swap_channels)
        return _actions(cohort.lead, obs, legal(cohort, lanes))

    while len(returns) < episodes:
        seed = trainer._eval_seed + len(returns)
        with trainer.pool.evaluation(group.slots[:1], trainer.eval_envs, seed) as lanes:
            returns += [mean_returns(act, lanes, trainer.eval_steps)[0]] * lanes.shape[1]
    return returns


def _demonstrate(trainer: "OffPolicyTrainer", group: Group, steps: int) -> None:
    """The teacher takes `steps` for each buffer, less the rows that it has, on all the lanes."""
    memories = trainer.memories(group)
    given = min(memory.counter for memory in memories)
    at_once = trainer.num_envs * len(memories) // len(set(map(id, memories)))
    epsilon = linear(trainer.eps_start, trainer.eps_end, steps)

    def act(obs: Any, mask: Tensor | None, t: int) -> np.ndarray:
        return _actions(group.cohort.lead, obs, mask, epsilon(given + t * at_once))

    if given < steps:
        trainer.collect(group, math.ceil((steps - given) / at_once), act)


def _learn_offline(trainer: "OffPolicyTrainer", group: Group, students: list[QDagger]) -> None:
    left = np.array([m.offline_steps if m in students else 0 for m in group.members])
    periods = [student.target_network_frequency or _UPDATES_AT_ONCE for student in students]
    try:
        for student in students:
            student._offline = True
        while (owed := left.clip(max=min(_UPDATES_AT_ONCE, *periods))).any():
            trainer.world.check()
            trainer.update(group, owed.tolist())
            left -= owed
    finally:
        for student in students:
            student._offline = False
