"""A test that gives no seed still runs the same way each time."""

import secrets

import gymnasium as gym
import numpy as np

from tests.conftest import seed_everything


def test_environments_and_runs_with_no_seed_repeat():
    def draws():
        seed_everything()
        return gym.make("CartPole-v1").reset()[0].tolist(), secrets.randbelow(2**31)

    assert draws() == draws()


def test_forked_environments_still_differ():
    env = gym.make_vec("CartPole-v1", 3, "async", vector_kwargs={"context": "fork"})
    try:
        assert len(np.unique(env.reset()[0], axis=0)) == 3
    finally:
        env.close()
