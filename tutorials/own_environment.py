"""Evolve DQN on an environment of your own, with action masks, and stop once it is solved."""

import gymnasium as gym
import numpy as np

import agilerl

MOVES = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])


class Grid(gym.Env):
    """Walk to the far corner. Each step costs 1, and moves into a wall are masked."""

    def __init__(self, size=5):
        self.size = size
        self.observation_space = gym.spaces.MultiDiscrete([size, size])
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = np.zeros(2, np.int64), 0
        return self.position, self.info()

    def step(self, action):
        self.position, self.steps = self.position + MOVES[action], self.steps + 1
        arrived = bool((self.position == self.size - 1).all())
        return self.position, -1.0, arrived, self.steps == 50, self.info()

    def info(self):
        after = self.position + MOVES
        return {"action_mask": ((after >= 0) & (after < self.size)).all(axis=1)}


def stop_when_solved(generation):
    if generation.best_fitness == -8:  # four steps each way
        generation.stop()


if __name__ == "__main__":
    result = agilerl.evolve(
        "dqn", Grid, env_kwargs={"size": 5}, evo_steps=2000, seed=0, callback=stop_when_solved
    )
    print("Return on a fresh episode:", result.best.test(Grid(5)))
