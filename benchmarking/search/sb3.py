"""Optuna driving Stable-Baselines3's PPO, with our space and rollouts: `TASK SEED SPACE`."""

import copy
import json
import sys
from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from agilerl.hpo.space import Range
from benchmarking.search import tuning
from benchmarking.search.ledger import Ledger
from benchmarking.search.tasks import TASKS

_NAMES = {"lr": "learning_rate", "clip_coef": "clip_range", "update_epochs": "n_epochs"}
_ENVS, _ROLLOUT = 16, 64


def main(name: str, seed: str, searched: str) -> dict[str, Any]:
    task, (ranges, defaults), steps = TASKS[name], json.loads(searched), 0
    player = PPO("MlpPolicy", task.env, device="cpu").policy

    def episodes(weights: Any, count: int, seed: int) -> tuple[float, float]:
        nonlocal steps
        player.load_state_dict(weights)
        env = make_vec_env(task.env, count, seed=seed)
        returns, lengths = evaluate_policy(player, env, count, return_episode_rewards=True)
        steps += int(sum(lengths))
        return float(np.mean(returns)), float(np.mean(lengths))

    def learn(settings: dict[str, Any], seed: int, report: Any) -> None:
        nonlocal steps
        own = {_NAMES.get(name, name): value for name, value in settings.items()}
        env = make_vec_env(task.env, _ENVS, seed=seed)
        model = PPO("MlpPolicy", env, n_steps=_ROLLOUT, seed=seed, device="cpu", **own)
        goes_on = True
        while goes_on:
            before = model.num_timesteps
            model.learn(task.member_steps // tuning.REPORTS, reset_num_timesteps=False)
            steps += model.num_timesteps - before
            weights = copy.deepcopy(model.policy.state_dict())
            goes_on = report(weights, *episodes(weights, tuning.EPISODES, steps))

    space = {
        k: Range(own["min"], own["max"], own["scale"], own["integer"]) for k, own in ranges.items()
    }
    ledger = Ledger(task, int(seed), lambda: steps, lambda *given: episodes(*given)[0])
    return tuning.tune(ledger, space, defaults, learn)


if __name__ == "__main__":
    print("\n" + json.dumps(main(*sys.argv[1:])))
