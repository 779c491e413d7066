"""When environments go to workers unasked, and when they cannot go at all."""

import functools
import json
import multiprocessing
import os
import pickle
import random
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from agilerl import cli
from agilerl.errors import SettingError
from agilerl.utils.utils import make_vect_envs
from agilerl.vector import _placement, _workers
from agilerl.vector._pools import open_pool, with_workers
from agilerl.vector._recipe import Recipe
from tests.agents import SUBJECTS
from tests.envs import Cards, Counting, Slow

WORKERS = "2 worker processes because a step of them all takes"


@pytest.fixture(autouse=True)
def _two_cores_and_free_round_trips(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(_placement, "ROUND_TRIP_SECONDS", 0)


class Drawing(Counting):
    def __init__(self, library):
        super().__init__()
        self.draw = {"python": random.random, "numpy": np.random.random}.get(library)

    def step(self, action):
        (self.draw or functools.partial(torch.rand, ()))()
        return super().step(action)


class Numbered(Counting):
    made = 0

    def __init__(self):
        super().__init__()
        Numbered.made += 1


class AtHome(Counting):
    home = os.getpid()

    def reset(self, **options):
        assert os.getpid() == self.home
        return super().reset(**options)


def closure(length):
    return lambda: Counting(length)


def description(env, members=2, workers=None):
    with closing(open_pool(env, members, 0, workers)) as pool:
        return pool.description


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (Recipe(Slow, {"seconds": 0.001}), WORKERS),
        (Recipe(Cards, wrappers=[functools.partial(TimeLimit, max_episode_steps=2)]), WORKERS),
        (Recipe("Acrobot-v1", watched=True), WORKERS),
        (Recipe(Counting, watched=True), "this process because the callback may change them"),
        (Recipe(closure(2)), "this process because they may share an object"),
        (Recipe(Counting, {"length": np.array(2)}), "may share an object"),
        (Recipe(closure(2), in_processes=True, watched=True), WORKERS),
        (Recipe(Slow, in_processes=False), "this process because should_async_vector is False"),
        (Recipe(Slow, in_processes=False, workers=1), "1 worker process because env_workers is 1"),
        (Recipe(Slow, workers=0), "this process because env_workers is 0"),
        (Recipe(Slow, wrappers=[NormalizeReward], in_processes=True), "share the statistics"),
        (Recipe(Drawing, {"library": "python"}), "this process because they draw on a global"),
        (Recipe(Drawing, {"library": "numpy"}), "this process because they draw on a global"),
        (Recipe(Drawing, {"library": "torch"}, in_processes=True), "they draw on a global"),
        (Recipe(Numbered), "this process because they share the variable Numbered.made"),
        (Recipe(AtHome), "this process because a trial of the environment failed"),
    ],
)
def test_the_choice_is_explained(recipe, expected):
    assert expected in description(recipe)


def test_workers_need_cores_and_something_to_gain(monkeypatch):
    assert "only one of them" in description(Recipe(Slow), members=1)
    monkeypatch.setattr(_placement, "ROUND_TRIP_SECONDS", 100)
    assert "too quick" in description(Recipe(Counting))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert "only one core" in description(Recipe(Slow))


def test_a_daemon_process_keeps_its_environments(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert "this process because a daemon" in description(Recipe(Slow))
    with pytest.raises(SettingError, match="daemon"):
        description(Recipe(Slow), workers=1)


def test_workers_that_cannot_start_are_done_without(monkeypatch):
    def refuse(*_):
        raise BlockingIOError

    monkeypatch.setattr(_workers, "START_METHOD", "spawn")
    monkeypatch.setattr(_workers.Workers, "_launch", refuse)
    assert "this process because they could not be started" in description(Recipe(Slow))


@pytest.mark.parametrize("method", [_workers.START_METHOD, "spawn"])
@pytest.mark.parametrize("library", ["python", "numpy", "torch"])
def test_measuring_moves_no_generator(library, method, monkeypatch):
    def states():
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().numpy())
        )

    monkeypatch.setattr(_workers, "START_METHOD", method)
    before = states()
    assert "global" in description(Recipe(Drawing, {"library": library}))
    assert states() == before


@pytest.mark.parametrize(
    ("env", "workers", "message"),
    [
        (Recipe(Counting), -1, "whole number from 0, or None, not -1"),
        (Recipe(Counting), True, "whole number"),
        (Recipe(Counting), "2", "whole number"),
        (Recipe(Counting), 3, "is 3, but there are only 2 environments"),
        (Recipe("CartPole-v1"), 2, "native vector version"),
        (Recipe(Counting, wrappers=[NormalizeObservation]), 2, "share the statistics"),
        (Counting(), 1, "did not come from make_vect_envs"),
    ],
)
def test_a_number_that_cannot_be_honoured_is_refused(env, workers, message):
    with pytest.raises(SettingError, match=message):
        description(env, workers=workers)
    with pytest.raises(SettingError, match=message):
        description(with_workers(env, workers, watched=False))


@pytest.mark.parametrize("name", SUBJECTS)
def test_the_classic_functions_follow_the_script(name, caplog):
    def said(env, **options):
        caplog.clear()
        with caplog.at_level("INFO", "agilerl"):
            pop = [SUBJECTS[name].make(Counting().observation_space, Counting().action_space)]
            SUBJECTS[name].train(env, pop, max_steps=4, evo_steps=4, **options)
        return caplog.text

    with closing(make_vect_envs(num_envs=2, make_env=closure(2))) as env:
        assert "env_workers is 0" in said(env, env_workers=0)
        assert WORKERS in said(env, callback=lambda generation: None)
    assert "the callback may change" in said(Recipe(Counting, num_envs=2), callback=print)


def test_the_flag_reaches_the_run(tmp_path):
    flags = "--env-id tests.envs:Counting --population 2 --total-timesteps 32 --num-envs 2"
    command = ["train", "dqn", *flags.split(), "--run-dir", str(tmp_path), "--env-workers"]
    assert cli.main([*command, "-1"]) == 2
    assert cli.main([*command, "3"]) == 0
    assert "3 worker processes" in json.dumps(json.loads((tmp_path / "run.json").read_text()))
    assert "workers: 3" in (tmp_path / "manifest.yaml").read_text()
