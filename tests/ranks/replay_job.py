"""Runs with prioritised n-step replay, which every rank of a job makes."""

import json
import warnings

import numpy as np
import torch

from agilerl.components import PrioritizedReplayBuffer
from agilerl.components._n_step import look_ahead
from tests.agents import SUBJECTS
from tests.ranks.scenarios import seed, weights
from tests.replay import vector


def trained(members, folder, stop_after=None):
    """The members' weights, and each row's start, three-step return and priority."""
    seed()
    env, memory, dqn = vector(), PrioritizedReplayBuffer(999), SUBJECTS["dqn"]
    options = {"max_steps": 96, "evo_steps": 32, "run_dir": folder, "resume": True, "n_step": True}
    options["callback"] = lambda generation: generation.number == stop_after and generation.stop()
    pop, _ = dqn.train(env, dqn.population(env, members), True, memory=memory, **options)
    slots = np.arange(len(memory))
    returns = look_ahead(memory, slots, np.full(len(slots), 3), np.ones(len(slots)))["reward",]
    priorities = torch.from_numpy(memory.sum_tree[slots])[:, None]
    rows = torch.cat([memory.storage["obs"][: len(slots)], returns, priorities], 1)
    return list(map(weights, pop)), rows.tolist()


if __name__ == "__main__":
    warnings.filterwarnings("error", "The resume")
    for members in 3, 1:
        trained(members, f"cut{members}", stop_after=2)
        both = trained(members, f"whole{members}"), trained(members, f"cut{members}")
        print("RESULT", json.dumps([str(members), both]), flush=True)
