"""Environments in worker processes: the same results, and a clean end whatever goes wrong."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
import warnings
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from agilerl.cohort._evaluation import mean_returns
from agilerl.errors import SettingError
from agilerl.runs._lock import try_lock
from agilerl.utils.utils import make_vect_envs
from agilerl.vector import _workers
from agilerl.vector._pools import open_pool
from agilerl.vector._recipe import Recipe
from tests.agents import SUBJECTS, assert_same
from tests.envs import Anything, Cards, Counting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks")


@pytest.fixture(autouse=True)
def _nothing_is_left():
    before = set(multiprocessing.active_children()), set(os.listdir("/dev/shm"))
    yield
    assert set(multiprocessing.active_children()) <= before[0]
    assert set(os.listdir("/dev/shm")) <= before[1]


def pool_of(source, workers=2, members=2, num_envs=2):
    return closing(open_pool(Recipe(source, num_envs=num_envs), members, 0, workers))


def stepping(step):
    """A factory for Counting environments that call `step` before each step."""

    class Hooked(Counting):
        def step(self, action):
            step(self)
            return super().step(action)

    return Hooked


def everywhere(lanes):
    return np.zeros(lanes.shape, int), np.ones(lanes.shape, bool)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def run(name, workers, source=Cards, max_steps=96, **options):
    random.seed(1)
    np.random.seed(1)
    torch.manual_seed(1)
    subject, env = (
        SUBJECTS[name],
        make_vect_envs(None, 3, make_env=source, should_async_vector=False),
    )
    options |= {"max_steps": max_steps, "evo_steps": 32, "env_workers": workers}
    return subject.train(env, subject.population(env), evolve=True, **options)


def assert_same_run(first, second):
    assert first[1] == second[1]
    for one, other in zip(first[0], second[0], strict=True):
        assert_same(one, other)
        assert one.scores == other.scores


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_seeded_run_is_the_same_wherever_it_steps_and_resumes(name, tmp_path):
    expected = run(name, 0)
    assert_same_run(run(name, 2), expected)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The resume is not exact")
        run(name, 2, max_steps=30, run_dir=tmp_path, resume=True)
        run(name, 0, max_steps=60, run_dir=tmp_path, resume=True)
        assert_same_run(run(name, 4, run_dir=tmp_path, resume=True), expected)


def trace(pool):
    """What a pool shows as some of its lanes take random steps, and then an evaluation."""
    rng, seen = np.random.default_rng(0), []
    for opened in pool.training([2, 0]), pool.training([1]), pool.evaluation([0, 1], 4, 7):
        with opened as lanes:
            live = np.ones(lanes.shape, bool)
            for _ in range(4):
                actions = rng.uniform(-1, 1, (*lanes.shape, 2)).astype(np.float32)
                seen += [lanes.step(actions, live), lanes.obs]
                live = rng.random(lanes.shape) < 0.7
    return seen, pool.state()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_make_what_the_script_registered(method, monkeypatch):
    monkeypatch.setattr(_workers, "START_METHOD", method)
    box = gym.spaces.Box(-1, 1, (2,))
    space = gym.spaces.Tuple([gym.spaces.Box(0, 255, (3, 5, 5), np.uint8), gym.spaces.Discrete(3)])
    spec = gym.envs.registration.EnvSpec("Local-v0", lambda: Anything(space, box, length=3))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pool_of(spec.id, 0, 3, 1) as here, pool_of(spec.id, 2, 3, 1) as there:
        np.testing.assert_equal(trace(there), trace(here))
        assert "stepped in 2 worker processes" in there.description


def test_what_cannot_be_pickled_cannot_be_spawned(monkeypatch):
    monkeypatch.setattr(_workers, "START_METHOD", "spawn")
    lock = threading.Lock()
    with pytest.raises(SettingError, match=r"cannot be sent to a worker.*lock"):
        pool_of(lambda: Counting(2 + lock.locked()))


def test_workers_step_between_the_halves_and_skip_ended_episodes(tmp_path):
    def note(env):
        with open(tmp_path / str(os.getpid()), "a") as file:
            file.write(".")

    def steps():
        return [len(path.read_text()) for path in tmp_path.iterdir()]

    with pool_of(stepping(note)) as pool, pool.evaluation([0, 1], 2, 0) as lanes:
        actions, live = everywhere(lanes)
        lanes.start_step(actions, live & [[True], [False]])
        assert eventually(lambda: steps() == [1, 1])  # one member's lanes, a worker each
        lanes.finish_step()
        assert mean_returns(lambda *_: actions, lanes, None).tolist() == [1, 2]
    assert steps() == [4, 4]


def test_workers_have_one_thread_and_random_streams_of_their_own():
    class Drawing(Counting):
        observation_space = gym.spaces.Box(0, 1, (4,), np.float64)

        def __init__(self):
            self.action_space = gym.spaces.Discrete(2)

        def reset(self, **options):
            draws = random.random(), np.random.random(), torch.rand(()).item()
            return np.array([*draws, torch.get_num_threads()]), {}

    with pool_of(Drawing) as pool, pool.training([0, 1]) as lanes:
        assert len(np.unique(lanes.obs[..., :3])) == 12
        assert (lanes.obs[..., 3] == 1).all()


def test_warnings_are_forwarded_and_ctrl_c_is_ignored():
    class Local(RuntimeWarning):
        pass

    def interrupt_and_warn(env):
        os.kill(os.getpid(), signal.SIGINT)
        warnings.warn("slippery", Local, stacklevel=1)

    with pool_of(stepping(interrupt_and_warn)) as pool, pool.training([0]) as lanes:
        with pytest.warns(RuntimeWarning, match="slippery"):
            step = lanes.step(*everywhere(lanes))
        assert step.reward.tolist() == [[1, 1]]


def refuse():
    raise SettingError("no such level")


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda: 1 / 0, ChildProcessError, r"(?s){} failed.*in step.*ZeroDivisionError"),
        (lambda: os._exit(3), ChildProcessError, "{} exited with status 3"),
        (lambda: signal.raise_signal(15), ChildProcessError, "{} was killed by SIGTERM"),
        (lambda: signal.raise_signal(9), ChildProcessError, "{}.*SIGKILL.*memory: lower num_envs"),
        (refuse, SettingError, "no such level\n{}"),
    ],
)
def test_a_fault_is_named_without_waiting_for_other_workers(fault, kind, message, monkeypatch):
    monkeypatch.setattr(_workers, "_BUSY_SECONDS", 0.3)
    env = stepping(lambda env: fault() if env.np_random_seed == 1 else time.sleep(3600))
    with (
        pytest.raises(kind, match=message.format(r"Environment worker 2 of 2 \(pid \d+\)")),
        pool_of(env) as pool,
        pool.evaluation([0], 2, 0) as lanes,
    ):
        lanes.step(*everywhere(lanes))


def test_an_error_between_the_halves_closes_the_environments(tmp_path):
    class Closing(Counting):
        def close(self):
            (tmp_path / f"{os.getpid()}-{id(self)}").touch()

    with pytest.raises(KeyError), pool_of(Closing) as pool, pool.training([0, 1]) as lanes:
        lanes.start_step(*everywhere(lanes))
        raise KeyError
    assert sum(not p.name.startswith(f"{os.getpid()}-") for p in tmp_path.iterdir()) == 4


def test_a_run_resumes_after_a_worker_is_killed(tmp_path):
    others = set(multiprocessing.active_children())

    def kill(generation):
        worker = (set(multiprocessing.active_children()) - others).pop()
        if generation.number == 2:
            worker.kill()
            worker.join()

    with pytest.raises(ChildProcessError, match=r"worker \d of 2.*SIGKILL"):
        run("dqn", 2, run_dir=tmp_path, callback=kill)
    assert_same_run(run("dqn", 2, run_dir=tmp_path, resume=True), run("dqn", 0))


UNGUARDED_SCRIPT = """
import os, sys, time
from pathlib import Path
import numpy as np
from agilerl.runs._lock import try_lock
from agilerl.vector import _pools, _workers
from tests.envs import Counting

class Stuck(Counting):
    def step(self, action):
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(3600)

lock, pools = try_lock(Path(sys.argv[1])), []
for _workers.START_METHOD in "fork", "spawn":
    pools.append(_pools.open_pool(_pools.Recipe(lambda: Stuck()), 1, 0, workers=1))
    with pools[-1].training([0]) as lanes:
        lanes.start_step(np.zeros((1, 1), int), np.ones((1, 1), bool))
time.sleep(3600)
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_workers_in_mid_step_end_with_a_killed_parent(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, script, tmp_path / "lock"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as parent:
        try:
            pids = [int(parent.stdout.readline()) for _ in range(2)]
            assert all(map(is_running, pids))
        finally:
            parent.kill()
    assert eventually(lambda: not any(map(is_running, pids)))
    try_lock(tmp_path / "lock").close()
