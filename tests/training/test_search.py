"""Schedulers, spaces, trusted fitness and replay, through the front door."""

import json
import shlex
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch

import agilerl
from agilerl.cli import main
from agilerl.errors import CheckpointError, SettingError
from agilerl.hpo.multi_frequency import MultiFrequencySelection
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.schedulers import PBT, Scheduler
from agilerl.training._accounts import weights
from agilerl.training._request import request
from agilerl.training._resolve import resolve
from agilerl.training.presets import PRESETS
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import make_vect_envs, run_selection_and_mutation
from tests import tiny_llm as tiny
from tests.envs import Matching

SMALL = {"population": 4, "num_envs": 2, "steps": 256, "evo_steps": 64, "seed": 0}
LR = {"lr": {"min": 1e-4, "max": 1e-2}}


class Lottery(Matching):
    """Pays noise, whatever is done."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.np_random.normal(), *rest


class Halve(Scheduler):
    def plan(self, round):
        best, *_, worst = round.ranked()
        round.memory["calls"] = round.memory.get("calls", 0) + 1
        lr = best.settings["lr"] / 2 ** round.memory["calls"]
        return round.replace({worst.slot: best.copy({"lr": lr})})


def prefers_small_rates(agent, returns):
    return -agent.lr


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evolve(algorithm="ppo", env="CartPole-v1", **options):
    own = {"learn_step": 32} if algorithm == "ppo" else {}
    return agilerl.evolve(
        algorithm, env, verbose=False, **SMALL | {"scheduler": "pbt"} | own | options
    )


def manifest(sections, **search):
    task = {"algorithm": "ppo", "environment": "CartPole-v1", "search": search}
    return resolve(request(task | sections, {}))


def flat(agent):
    return torch.cat([p.flatten() for p in agent.get_policy().parameters()])


@pytest.mark.parametrize("scheduler", ["pbt", "pb2", "mf-pbt", "random", Halve])
def test_a_resumed_run_ends_as_an_unbroken_one(scheduler):
    whole = evolve(scheduler=scheduler, population=6)
    half = evolve(scheduler=scheduler, population=6, steps=128)
    resumed = agilerl.resume(half.run_dir, 256, verbose=False)
    assert resumed.winner == whole.winner == agilerl.resume(whole.run_dir, verbose=False).winner
    for ours, other in zip(resumed.population, whole.population, strict=True):
        assert torch.equal(flat(ours), flat(other)) and ours.gamma == other.gamma
    assert torch.equal(flat(agilerl.load(whole.run_dir)), flat(whole.best))


def test_halving_shrinks_the_population_and_resumes():
    def stop(generation):
        generation.stop()

    begun = evolve("dqn", scheduler="halving", callback=stop)
    result = agilerl.resume(begun.run_dir, verbose=False)
    assert [len(record.members) for record in result.history] == [4, 2, 1, 1]


@pytest.mark.parametrize(
    ("sections", "scheduler", "members"),
    [
        ({}, "funnel", 8),
        ({"algorithm": "sac", "environment": "Pendulum-v1"}, "funnel", 8),
        ({"training": {"pop_size": 8}}, "pbt", 8),
        ({"training": {"population_size": 3}}, "pbt", 3),
        ({"training": {"pop_size": 3}, "search": {"scheduler": "funnel"}}, "funnel", 3),
        ({"search": {"scheduler": "pbt"}}, "pbt", 4),
        ({"algorithm": "ippo", "environment": "mpe2.simple_spread_v4"}, "pbt", 4),
    ],
)
def test_a_population_that_is_asked_for_is_kept(sections, scheduler, members):
    own = manifest(sections)
    assert (own.search.scheduler, own.training.pop_size) == (scheduler, members)


def test_the_default_narrows_and_resumes_exactly():
    def stop(generation):
        if generation.number == 4:
            generation.stop()

    options = {"population": None, "scheduler": None, "steps": 512, "evo_steps": None}
    whole, begun = evolve(**options), evolve(**options, callback=stop)
    assert [len(record.members) for record in whole.history] == [8, 4, 4] + [2] * 5 + [1] * 8
    assert agilerl.resume(begun.run_dir, verbose=False).winner == whole.winner


def test_the_first_population_is_spread_and_stacks():
    result = evolve(steps=64, population=8)
    first, *others = (member.hyperparameters for member in result.history[0].members)
    assert (first["lr"], first["gamma"], first["update_epochs"]) == (1e-3, 0.99, 4)
    for name in "lr", "gamma", "gae_lambda", "ent_coef", "clip_coef", "update_epochs":
        assert len({own[name] for own in others}) > 3
    notes = json.loads((result.run_dir / "run.json").read_text())["info"]["path"]
    assert notes[1:] == ["Training members together, stacked, on the fused back end."]


def test_a_given_setting_is_fixed_but_a_given_rate_is_a_start():
    members = evolve(steps=64, gamma=0.5, lr=0.3).population
    assert {agent.gamma for agent in members} == {0.5} and len({a.lr for a in members}) > 2


def test_each_kind_of_range():
    space = {"double": {"choices": [False, True]}, "batch_size": {"min": 8, "max": 16}}
    space |= {"tau": {"choices": [0.1, 1]}}
    members = evolve("dqn", space=space, population=5, steps=64).history[0].members
    seen = {name: {m.hyperparameters[name] for m in members} for name in (*space, "lr")}
    assert (seen["double"], seen["tau"], seen["lr"]) == ({False, True}, {0.1, 1}, {1e-3})
    assert seen["batch_size"] <= set(range(8, 17))


LAYERS = {"hidden_size": [4]}
TINY = {"latent_dim": 8, "encoder_config": LAYERS, "head_config": LAYERS}


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_founders_try_usual_layers_in_place_of_tiny_ones(algorithm):
    first, *others = evolve(algorithm, net_config=TINY, steps=64).history[0].members
    usual = {member.parameters for member in evolve(algorithm, steps=64).history[0].members}
    assert first.parameters < 400 and {member.parameters for member in others} == usual
    assert [member.index for member in others] == [1, 2, 3]


def test_wider_founders_have_independent_units_unless_they_have_learned(tmp_path):
    def ranks(**arguments):
        result = evolve(
            scheduler="random", space={"lr": {"min": 1e-6, "max": 1e-5}}, steps=64, **arguments
        )
        heads = [agent.actor.head_net.parameters() for agent in result.population[1:]]
        return {int(torch.linalg.matrix_rank(next(own), rtol=0.1)) for own in heads}

    evolve(net_config=TINY, population=1, scheduler=None, steps=64).best.save_checkpoint(
        tmp_path / "tiny.pt"
    )
    assert ranks(net_config=TINY) == {64}
    assert max(ranks(checkpoint=tmp_path / "tiny.pt")) <= 8


def test_random_search_has_private_replay():
    result = evolve("dqn", scheduler="random", space=LR, batch_size=100)
    assert [bool(record.members[0].losses) for record in result.history[:2]] == [False, True]


def test_the_confirmed_fitness_is_not_the_luckiest():
    result = evolve(env=Lottery, steps=64 * 12)
    fresh = result.winner.confirmation
    assert result.history[-1].best_fitness > fresh.high > 0 > fresh.low
    assert (result.best_fitness, fresh.episodes) == (fresh.mean_return, 16)


def test_a_lucky_evaluation_does_not_reach_the_target():
    result = evolve(env=Lottery, steps=64 * 12, target=0.6)
    assert max(m.fitness for record in result.history for m in record.members) > 0.6
    assert result.stopped_by == "max_steps"
    assert evolve(env=Lottery, target=-5).stopped_by == "target"


def test_close_decisions_get_more_episodes_within_their_allowance():
    def episodes(race):
        sections = {"algorithm": {"name": "ppo", "learn_step": 32}, "search": {"race": race}}
        result = evolve(sections, steps=64 * 6)
        return {member.episodes for record in result.history for member in record.members}

    assert episodes(1e-3) == {2} < episodes(100)


def test_the_best_ever_seen_outlives_a_collapse():
    def sabotage(generation):
        for agent in generation.population if generation.number == 15 else ():
            for parameter in agent.actor.parameters():
                parameter.data.zero_()
            agent.lr = 1e-12

    result = evolve(env=Matching, steps=64 * 16, space={"clip_coef": LR["lr"]}, callback=sabotage)
    assert result.best_fitness > 0.7 and result.winner.generation < 16  # a collapse gets 0.5


def test_when_all_diverge_the_last_good_agent_is_kept():
    def sabotage(generation):
        for agent in generation.population if generation.number == 2 else ():
            next(agent.critic.parameters()).data.fill_(np.nan)

    with pytest.warns(RuntimeWarning, match="Every member has diverged"):
        result = evolve(callback=sabotage)
    assert result.stopped_by == "divergence" and np.isfinite(result.best_fitness)
    assert flat(agilerl.load(result.run_dir)).isfinite().all()


@pytest.mark.parametrize("scheduler", ["pbt", "tournament"])
def test_a_fitness_function_decides(scheduler):
    result = evolve(fitness=prefers_small_rates, scheduler=scheduler, steps=512)
    members = [member for record in result.history for member in record.members]
    assert all(m.fitness == -m.hyperparameters["lr"] and m.mean_return > 0 for m in members)
    assert result.best_fitness == -result.best.lr == max(m.fitness for m in members)


def test_a_size_penalty_counts_thousands_of_weights():
    result = evolve(size_penalty=2, steps=64)
    for member in result.history[0].members:
        assert member.fitness == pytest.approx(member.mean_return - member.parameters / 500)
    expected = result.winner.confirmation.mean_return - weights(result.best) / 500
    assert result.best_fitness == pytest.approx(expected)


def test_objects_without_a_name_are_given_again():
    objects = {"scheduler": Halve(), "fitness": lambda agent, returns: returns.min()}
    folder = evolve(steps=64, **objects).run_dir
    with pytest.raises(SettingError, match="Pass scheduler= and fitness= again"):
        agilerl.resume(folder, 128)
    assert agilerl.resume(folder, 128, verbose=False, **objects).steps == 128
    folder = evolve(steps=64, scheduler=PBT(fraction=0.5, grace=0)).run_dir
    births = agilerl.resume(folder, 128, verbose=False).history[1].births
    assert sum(birth.index != birth.parent for birth in births) == 2


def test_the_schedule_follows_the_winners_ancestors():
    result = evolve(scheduler=Halve, fitness=prefers_small_rates, space=LR)
    start = min(member.hyperparameters["lr"] for member in result.history[0].members)
    stages = [(stage.steps, stage.settings["lr"]) for stage in result.winner.schedule]
    assert stages == [(0, start), (64, start / 2), (128, start / 8), (192, start / 64)]
    again = agilerl.replay(result.run_dir, verbose=False)
    assert [r.members[0].hyperparameters["lr"] for r in again.history] == [lr for _, lr in stages]
    held = agilerl.replay(result.run_dir, lr=0.05, verbose=False)
    assert {record.members[0].hyperparameters["lr"] for record in held.history} == {0.05}
    (result.run_dir / "winner.json").unlink()
    assert agilerl.replay(result.run_dir, seed=again.seed, verbose=False).winner == again.winner


class Reshape(Scheduler):
    def plan(self, round):
        return [member.copy(mutate=True) for member in round.members]


class Pictures(Matching):
    observation_space = gym.spaces.Dict(
        {"image": gym.spaces.Box(0, 1, (1, 12, 12)), "numbers": gym.spaces.Box(0, 1, (2,))}
    )

    def reset(self, **options):
        super().reset(**options)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


FAMILIES = {
    "td3": {"env": "Pendulum-v1"},
    "dqn": {"env": Pictures},
    "rainbow": {"env": "CartPole-v1"},
    "ippo": {"env": "tests.team_envs:Relay", "learn_step": 16, "sum_scores": False},
    "maddpg": {"env": "tests.team_envs:Relay"},
    "neural-ucb": {"env": None, "num_envs": 1, "data": ([[0], [1]], [0, 1])},
    "bc-lm": {"env": "tests.texts:Fork", "data": "tests.texts:forks", "steps": 4, "evo_steps": 1},
}


@pytest.mark.full
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_searched_and_its_winners_architecture_is_replayed(name):
    options = {"population": 2, "steps": 96, "evo_steps": 16} | FAMILIES[name]
    odds = {"probabilities": {"no_mut": 0, "arch_mut": 1}}
    sections = {"algorithm": {"name": name}, "mutation": odds}
    assert np.isfinite(evolve(name, **options).best_fitness)
    result = evolve(sections, scheduler=Reshape, fitness=lambda a, _: a.steps[-1], **options)
    objects = {"data": options["data"]} if name == "neural-ucb" else {}
    again = agilerl.replay(result.run_dir, fitness=lambda a, _: 0, verbose=False, **objects)
    assert len(result.winner.schedule) > 1
    assert weights(again.best) == weights(result.best) != result.history[0].members[0].parameters


def test_a_language_models_settings_are_searched_and_replayed(tmp_path):
    task = {"model": tiny.saved(tmp_path / "model"), "reward": tiny.varied, "max_output_tokens": 2}
    tiny.write_jsonl(tmp_path / "rows.jsonl", tiny.rows(20))
    task |= {"data": "rows.jsonl"}
    lengths = {"num_envs": None, "steps": 2, "evo_steps": 1, "population": 3}
    result = evolve("grpo", None, batch_size=8, lora_r=2, scheduler="pb2", **task, **lengths)
    assert len({member.hyperparameters["temperature"] for member in result.history[0].members}) == 3
    assert agilerl.replay(result.run_dir, verbose=False).best.lr == result.best.lr


@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.name)
def test_every_algorithm_has_a_space_that_survives_its_manifest(preset):
    task = {"environment": "Some-v0"}
    if preset.family.startswith("LLM"):
        task = {"llm": {"model": "some/model"}, "data": "rows.jsonl"}
        task["llm"] |= {"reward": "rewards:right"} if preset.family == "LLM reward" else {}
    own = resolve(request({"algorithm": preset.name} | task, {"search.scheduler": "pbt"}))
    assert own.search.space and resolve(request(own.model_dump(), {})) == own


def test_a_manifest_for_a_tournament_keeps_it_unless_told():
    classic = {"selection_strategy": {"tournament_size": 3}, "mutation": {"rl_hp_selection": LR}}
    assert manifest(classic).search.is_classic
    with pytest.warns(UserWarning, match="pbt does not use selection_strategy"):
        assert list(manifest(classic, scheduler="pbt").search.space) == ["lr"]
    assert list(manifest({}, scheduler="tournament", space=LR).mutation.rl_hp_selection) == ["lr"]


@pytest.mark.filterwarnings("ignore:The scheduler pbt does not use", "ignore:A tournament")
def test_flags_win_over_the_defaults_that_a_run_recorded():
    def rerun(scheduler, overrides):
        return resolve(request(manifest({}, scheduler=scheduler).model_dump(), overrides))

    search = rerun("tournament", {"search.scheduler": "pbt"}).search
    assert (search.race, search.confirm) == (0.1, 16)
    mutation = rerun("pbt", {"search.scheduler": "tournament"}).mutation
    assert mutation.probabilities.rl_hp_mut == 0.2 and mutation.rl_hp_selection["lr"].max == 1e-2
    space = rerun("pbt", {"algorithm.gamma": 0.9, "algorithm.lr": 0.002}).search.space
    assert "gamma" not in space and "lr" in space


def test_a_preset_that_copies_its_target_keeps_its_tau():
    sections = {"algorithm": "dqn", "training": {"preset": "classic", "pop_size": 4}}
    assert "tau" not in manifest(sections, scheduler="pbt").search.space


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"lr": {"min": 1, "max": 0.1}}}, "search.space.lr: The range is inverted"),
        ({"space": {"lr": {"min": 0, "max": 1, "scale": "log"}}}, "must lie above zero"),
        ({"space": {"lr": {"choices": []}}}, "no choices"),
        ({"space": {"lr": [1e-4, 1e-2]}}, "a list could be either"),
        ({"space": {"lr": {"min": 1}}}, "a min and a max"),
        ({"space": {"gama": LR["lr"]}}, "Did you mean 'gamma'"),
        ({"space": {"tau": LR["lr"]}}, "Unknown PPO setting 'tau'"),
        ({"space": {"gamma": {"min": 0.5, "max": 2}}}, "search.space.gamma: .* from 0 to 1"),
        ({"space": {"share_encoders": {"choices": [True, False]}}}, "fixed when"),
        ({"space": {"lr": {"choices": [1]}}, "scheduler": "tournament"}, "Remove its choices"),
        ({"scheduler": "pbr"}, "Unknown scheduler 'pbr'"),
        ({"scheduler": "math:sqrt"}, "is no scheduler"),
        ({"scheduler": 3}, "a name or a Scheduler"),
        ({"scheduler": "mf-pbt"}, "at least 6, not 4"),
        ({"population": 1}, "one member, and a search needs more"),
        ({"fitness": "median"}, "named as module:function"),
        ({"independent": True}, "have no scheduler"),
        ({"fitness": lambda agent: 0}, "Cannot call"),
        ({"fitness": lambda agent, returns: "good"}, "must return a number"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(options, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        evolve(run_dir="run", **options)
    assert not (tmp_path / "run").exists()


def test_the_commands(capsys, tmp_path):
    flags = "--population 2 --num-envs 2 --total-timesteps 128 --learn-step 32 --run-dir first"
    search = "--scheduler pbt --search.options.step 0.3 --space '{lr: {min: 1e-4, max: 1e-3}}'"
    assert main(shlex.split(f"train ppo --env-id CartPole-v1 {flags} {search}")) == 0
    assert "on 16 fresh episodes" in capsys.readouterr().out
    assert main(shlex.split("replay first --run-dir second --total-timesteps 64 --json")) == 0
    summary = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (summary["population"], summary["confirmation"]["episodes"]) == (1, 16)
    (tmp_path / "first" / "winner.json").write_text("{}")
    with pytest.raises(CheckpointError, match=r"winner\.json is damaged"):
        agilerl.replay("first")


def test_multi_frequency_selection_in_the_classic_loops():
    env = make_vect_envs("CartPole-v1", 2)
    spaces = env.single_observation_space, env.single_action_space
    population = agilerl.algorithms.PPO.population(6, *spaces, learn_step=16, num_envs=2)
    selection, mutation = MultiFrequencySelection(6, seed=0), Mutations(0, 0, 0, 1, 0, 0)
    for agent in population:
        agent.fitness.append(-agent.index)
    elite, children, indices = selection.select(population)
    assert (elite.index, [a.index for a in children], indices) == (0, [0, 1, 6, 3, 4, 5], [6])
    children = run_selection_and_mutation(selection, population, mutation, "CartPole-v1")
    assert [agent.mut for agent in children] == ["None", "None", "param", "None", "None", "None"]

    slow = []
    train_on_policy(
        *(env, "CartPole-v1", "PPO", children),
        **{"max_steps": 96, "evo_steps": 16, "selection_strategy": selection, "mutation": mutation},
        callback=lambda generation: slow.append({a.index for a in generation.population[3:]}),
        verbose=False,
    )
    assert [a != b for a, b in pairwise(slow)] == [False] * 4 + [True]


def test_multi_frequency_selection_in_manifests():
    sections = {"algorithm": {"name": "DQN"}, "environment": {"name": "CartPole-v1", "num_envs": 2}}
    sections |= {"selection_strategy": {"strategy": "multi_frequency", "n_losers": 1}}
    sections |= {"training": {"pop_size": 6, "max_steps": 32, "evo_steps": 16}}
    trainer = agilerl.LocalTrainer.from_manifest(sections, hpo=True)
    assert max(agent.index for agent in trainer.train(verbose=False)[0]) > 5
    result = agilerl.evolve(sections, verbose=False)
    assert [b.index for b in agilerl.resume(result.run_dir, 48).history[-1].births[3:]] == [3, 4, 5]
