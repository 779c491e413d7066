import gc
import subprocess
import sys
import weakref
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from accelerate import Accelerator

from agilerl import work
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.errors import CheckpointError, SettingError
from agilerl.runs._folder import RunFolder
from agilerl.utils.utils import create_population, make_vect_envs
from tests.agents import SUBJECTS, assert_same, net, snapshot
from tests.envs import Anything, Counting

DQN, PPO = SUBJECTS["dqn"], SUBJECTS["ppo"]


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return SUBJECTS[request.param]


@pytest.fixture
def env():
    return make_vect_envs("CartPole-v1", 4, should_async_vector=False)


def updates(agent):
    return int(next(iter(agent.optimizer.state.values()))["step"])


def test_on_policy_members_do_the_work_that_their_settings_ask(env):
    pop = PPO.population(env, 2)
    pop[1].learn_step, pop[1].batch_size = 50, 8
    before = work.counters["env_steps"]
    PPO.train(env, pop, max_steps=1, evo_steps=64)
    # 2 rollouts of 8 x 4 rows in 2 batches, and 2 of 13 x 4 in 7, each for 2 passes.
    assert [(agent.steps, updates(agent)) for agent in pop] == [([64, 64], 8), ([104, 104], 28)]
    assert work.counters["env_steps"] - before == 168


def test_off_policy_members_do_the_work_that_their_settings_ask():
    env = make_vect_envs(make_env=Counting, num_envs=4, should_async_vector=False)
    pop = DQN.population(env, 3, batch_size=4)
    for agent, learn_step in zip(pop, (1, 3, 12), strict=True):
        agent.learn_step = learn_step
    DQN.train(env, pop, max_steps=1, evo_steps=48, learning_delay=24)
    # Of 12 vector steps, the first two only fill the buffer: 4 a step, 1 a step, 1 in 3 steps.
    assert [updates(agent) for agent in pop] == [40, 10, 3]


def test_a_callback_sees_current_agents_and_can_stop_the_run(subject, env):
    seen = []

    def callback(generation):
        seen.append((generation.number, generation.steps, updates(generation.population[0]) > 0))
        assert generation.fitness == [agent.fitness[-1] for agent in generation.population]
        assert generation.best_fitness == generation.best.fitness[-1] >= max(generation.fitness)
        for agent in generation.population:
            agent.gamma = 0.5
        if generation.number == 2:
            generation.stop()

    pop, fitnesses = subject.train(
        env, subject.population(env), True, evo_steps=64, callback=callback
    )
    assert seen == [(1, 64, True), (2, 128, True)]
    assert (np.shape(fitnesses), {agent.gamma for agent in pop}) == ((2, 3), {0.5})


def test_the_target_can_stop_the_first_generation(subject, env):
    assert len(subject.train(env, subject.population(env), evo_steps=32, target=1)[1]) == 1


def test_one_seed_gives_one_run(subject):
    def run(seed):
        torch.manual_seed(seed)
        np.random.seed(seed)
        env = make_vect_envs("CartPole-v1", 4, should_async_vector=False)
        return subject.train(env, subject.population(env), True, max_steps=128, evo_steps=64)

    (first, fitnesses), (second, same), (_, other) = run(0), run(0), run(1)
    assert fitnesses == same != other
    assert_same(first[1], second[1])


def test_selection_leaves_alone_the_parents_that_a_script_has_seen(subject):
    def run(callback):
        torch.manual_seed(0)
        np.random.seed(0)
        env = make_vect_envs("CartPole-v1", 4, should_async_vector=False)
        founders = subject.population(env, 4)
        pop, _ = subject.train(env, founders, True, max_steps=256, evo_steps=64, callback=callback)
        assert [agent.steps for agent in founders] == [[64, 64]] * 4
        return pop

    seen = []
    cloned = run(lambda g: seen.extend((a, a.index, snapshot(a)) for a in g.population))
    for agent, index, weights in seen:
        assert agent.index == index
        assert_same(agent, weights)
    for agent, other in zip(run(None), cloned, strict=True):
        assert (agent.index, agent._parent) == (other.index, other._parent)
        assert_same(agent, other)


def test_a_diverged_member_has_no_fitness_and_no_children(subject, env):
    pop = subject.population(env)
    next(pop[1].actor.parameters()).data.fill_(np.nan)
    pop, fitnesses = subject.train(env, pop, True, max_steps=128, evo_steps=64)
    assert np.isnan(fitnesses).tolist() == [[False, True, False], [False] * 3]


def test_a_wholly_diverged_population_is_reported(subject, env):
    pop = subject.population(env, 1)
    next(pop[0].actor.parameters()).data.fill_(np.nan)
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert len(subject.train(env, pop, evo_steps=64)[1]) == 1


def test_culled_agents_are_freed(subject, env):
    references = []

    def callback(generation):
        references.extend(weakref.ref(x) for a in generation.population for x in (a, a.actor))

    pop, _ = subject.train(
        env, subject.population(env), True, max_steps=320, evo_steps=32, callback=callback
    )
    gc.collect()
    assert (len(pop), len(references)) == (3, 60)
    assert not any(reference() for reference in references)


def test_when_an_environment_raises_the_last_generation_is_on_disk(subject, tmp_path):
    broken = []

    class Fragile(Counting):
        def step(self, action):
            if broken:
                raise ConnectionError("the simulator went away")
            return super().step(action)

    env = make_vect_envs(make_env=Fragile, num_envs=2, should_async_vector=False)
    options = {"max_steps": 96, "evo_steps": 32, "run_dir": tmp_path / "run"}
    with pytest.raises(ConnectionError):
        subject.train(
            env,
            subject.population(env),
            callback=lambda g: g.number == 2 and broken.append(1),
            **options,
        )
    with RunFolder.open(tmp_path / "run") as folder:
        assert [record.generation for record in folder.records()] == [1, 2]
    broken.clear()
    with pytest.raises(CheckpointError, match="already holds a run"):
        subject.train(env, subject.population(env), **options)
    assert len(subject.train(env, subject.population(env), resume=True, **options)[1]) == 3


def test_replay_is_saved_in_pieces_and_old_ones_go(env, tmp_path):
    memory, options = ReplayBuffer(150), {"evo_steps": 32, "run_dir": tmp_path, "resume": True}
    DQN.train(env, DQN.population(env, 2), memory=memory, max_steps=320, **options)
    assert len(list((tmp_path / "replay").iterdir())) == 3
    restored = ReplayBuffer(150)
    DQN.train(env, DQN.population(env, 2), memory=restored, max_steps=320, **options)
    assert (restored.storage == memory.storage).all()


def test_checkpoints_and_the_elite_have_the_classic_names(subject, env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"checkpoint": 60, "checkpoint_path": "out/a.pt", "save_elite": True}
    pop = subject.population(env, 2, learn_step=32)
    pop, fitnesses = subject.train(env, pop, True, max_steps=128, evo_steps=32, **options)
    elite = f"env-elite_{subject.cls.__name__}.pt"
    names = {f"a_{slot}_{steps}.pt" for slot in (0, 1) for steps in (64, 128)}
    assert {path.name for path in tmp_path.rglob("*.pt")} == names | {elite}
    assert_same(subject.cls.load("out/a_1_128.pt"), pop[1])
    assert subject.cls.load(elite).fitness[-1] == max(fitnesses[-1])


def test_swap_channels_transposes_once(subject):
    last = gym.spaces.Box(0, 255, (12, 20, 3), np.uint8)
    first, actions = gym.spaces.Box(0, 255, (3, 12, 20), np.uint8), gym.spaces.Discrete(2)
    env = make_vect_envs(
        make_env=lambda: Anything(last, actions), num_envs=3, should_async_vector=False
    )
    results = []
    for space, swap in (first, True), (last, False):
        torch.manual_seed(0)
        agent = subject.make(space, actions)
        subject.train(env, [agent], swap_channels=swap, max_steps=1, evo_steps=32)
        results.append(snapshot(agent))
    assert_same(*results, tolerance=1e-2)


def test_a_one_process_accelerator_decides_the_device(subject, env):
    accelerator, both = Accelerator(), (env.single_observation_space, env.single_action_space)
    pop = create_population(
        subject.cls.__name__,
        net(),
        {"LEARN_STEP": 16, "BATCH_SIZE": 8},
        *both,
        population_size=2,
        accelerator=accelerator,
    )
    pop, _ = subject.train(env, pop, True, max_steps=64, evo_steps=32, accelerator=accelerator)
    assert {(agent.device, agent.accelerator) for agent in pop} == {
        (accelerator.device, accelerator)
    }
    assert updates(pop[0]) > 0


def test_an_accelerator_that_misses_the_other_ranks_is_pointed_out(subject, monkeypatch):
    accelerator = Accelerator()
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="ACCELERATE_USE_CPU=true"):
        subject.make(accelerator=accelerator, wrap=False)


def test_an_accelerators_bf16_is_the_agents_and_fp16_is_not(subject, tmp_path):
    def accelerator(precision):  # a real one's precision is fixed for the whole process
        return SimpleNamespace(device=torch.device("cpu"), mixed_precision=precision)

    assert subject.make(accelerator=accelerator("bf16")).precision == "bf16"
    with pytest.warns(UserWarning, match="do not train in fp16"):
        agent = subject.make(accelerator=accelerator("fp16"))
    agent.save_checkpoint(tmp_path / "a.pt")
    loaded = subject.cls.load(tmp_path / "a.pt", accelerator=accelerator("bf16"))
    assert (agent.precision, loaded.precision) == ("float32", "bf16")


def test_mistakes_are_refused_before_training(env):
    with pytest.raises(SettingError, match=r"not a DQN\. Use train_off_policy"):
        PPO.train(env, DQN.population(env))
    with pytest.raises(SettingError, match="observation_space is Box"):
        PPO.train(env, [PPO.make()])
    with pytest.raises(SettingError, match="no agent twice"):
        PPO.train(env, PPO.population(env, 1) * 2)
    with pytest.raises(SettingError, match="holds only 8 rows"):
        DQN.train(env, DQN.population(env), memory=ReplayBuffer(8))
    with pytest.raises(SettingError, match="Did you mean 'PPO'"):
        create_population("ppo", None, {})


def test_init_hp_keeps_a_scripts_own_keys_and_points_out_a_near_miss(env, recwarn):
    both, config = (env.single_observation_space, env.single_action_space), net()
    own = {"POP_SIZE": 9, "ENV_NAME": "x", "LR": 0.5, "BATCH_SIZ": 3}
    (agent,) = create_population("PPO", config, own, *both)
    assert (agent.lr, agent.batch_size, agent.action_std_init, config) == (0.5, 64, 0.6, net())
    assert [str(w.message) for w in recwarn] == [
        "PPO does not read 'BATCH_SIZ'. Did you mean 'BATCH_SIZE'?"
    ]


def test_the_built_in_loops_import_neither_tensordict_nor_torchs_compiler(tmp_path):
    script = """
import sys, agilerl
for name in "ppo", "dqn":
    agilerl.evolve(name, "CartPole-v1", population=2, steps=1000, verbose=False)
print({"tensordict", "torch._dynamo"} & set(sys.modules))
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout == "set()\n", run.stderr


def test_a_callback_can_change_the_environment_and_the_run_still_resumes(subject, tmp_path):
    def run(generations):
        env = make_vect_envs(make_env=Counting, num_envs=2, should_async_vector=False)
        options = {
            "max_steps": 32 * generations,
            "evo_steps": 32,
            "run_dir": tmp_path,
            "resume": True,
        }
        return subject.train(
            env, subject.population(env, 2), callback=lambda g: env.set_attr("length", 5), **options
        )[1]

    assert run(2) == [[2, 2], [5, 5]]
    assert run(4)[3] == [5, 5]


def test_members_share_normalisers_and_are_scored_on_raw_rewards(subject):
    def make():
        return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Counting(4)))

    env = make_vect_envs(make_env=make, num_envs=2, should_async_vector=False)
    _, fitnesses = subject.train(env, subject.population(env, 2), max_steps=32, evo_steps=32)
    assert fitnesses == [pytest.approx([4, 4])]
    # Four lanes each saw 16 steps and 5 resets. Evaluation added none.
    assert [round(rms.count) for rms in env.get_attr("obs_rms")] == [84, 84]


def test_a_batch_that_outgrows_the_buffer_takes_all_of_it(env):
    def grow(generation):
        generation.population[0].batch_size = 99

    options = {"memory": ReplayBuffer(20), "max_steps": 64, "evo_steps": 32, "callback": grow}
    pop, _ = DQN.train(env, DQN.population(env, 2), **options)
    assert updates(pop[0]) == updates(pop[1]) > 16


def test_each_member_resumes_as_its_own_class(env, tmp_path):
    def run(steps):
        mine = type("Mine", (PPO.cls,), {})(
            env.single_observation_space, env.single_action_space, learn_step=32
        )
        options = {"max_steps": steps, "evo_steps": 32, "run_dir": tmp_path, "resume": True}
        return PPO.train(env, [*PPO.population(env, 1), mine], **options)[0]

    run(32)
    assert [type(agent).__name__ for agent in run(64)] == ["PPO", "Mine"]


def test_a_run_that_has_lost_its_state_is_refused_and_left_alone(env, tmp_path):
    options = {"max_steps": 64, "evo_steps": 32, "run_dir": tmp_path, "resume": True}
    PPO.train(env, PPO.population(env), **options)
    (tmp_path / "state.safetensors").unlink()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(CheckpointError, match=r"state\.safetensors is missing"):
        PPO.train(env, PPO.population(env), **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
