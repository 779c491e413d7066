from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from agilerl.errors import SettingError, nearest_name
from agilerl.training._manifest import Manifest
from agilerl.training._manifest_file import parse_yaml
from agilerl.training._request import preset_for, request
from agilerl.training._resolve import resolve
from agilerl.training.presets import PRESETS, find_preset

SMALL_IMAGE = spaces.Box(0, 255, (3, 16, 16), np.uint8)
LATER_AGILERL = """
algorithm: {name: DQN, lr: 0.0005, batch_size: 32}
environment: {name: Acrobot-v1, num_envs: 4}
network: {latent_dim: 48, encoder_config: {hidden_size: [96]}, head_config: {hidden_size: [48]}}
replay_buffer: {memory_size: 40000}
tournament_selection: {tournament_size: 3, elitism: true}
mutation:
  probabilities: {no_mut: 0.5, arch_mut: 0.1, new_layer: 0.3, params_mut: 0.1, rl_hp_mut: 0.3}
  rl_hp_selection: {lr: {min: 0.00005, max: 0.005}}
  mutation_sd: 0.05
  rand_seed: 7
training: {max_steps: 8e4, metrics_interval: 4000, population_size: 3, target_score: -90}
"""


def manifest_of(algorithm="ppo", overrides=None, observations=None):
    overrides = {"environment.name": "CartPole-v1", **(overrides or {})}
    return resolve(request(algorithm, overrides), observations)


def test_agilerl_s_layout_and_aliases_are_read():
    manifest = resolve(request(parse_yaml(LATER_AGILERL, source="test"), {}))
    training = manifest.training
    assert manifest.algorithm.settings["batch_size"] == 32
    assert manifest.network["encoder_config"]["hidden_size"] == [96]
    assert manifest.replay_buffer.max_size == 40_000
    assert manifest.selection_strategy.tournament_size == 3
    assert list(manifest.mutation.rl_hp_selection) == ["lr"]
    assert (training.max_steps, training.evo_steps, training.pop_size) == (80_000, 4000, 3)
    assert (training.target_score, training.seed) == (-90, 7)


def test_an_override_wins_under_either_spelling():
    sections = {"algorithm": "ppo", "training": {"population_size": 3}, "network": None}
    assert manifest_of(sections, {"training.pop_size": np.int64(5)}).training.pop_size == 5
    assert sections["training"] == {"population_size": 3}


@pytest.mark.parametrize(
    "source",
    [preset.name for preset in PRESETS]
    + sorted(map(str, (Path(__file__).parents[2] / "configs").glob("*.yaml"))),
    ids=lambda source: Path(source).name,
)
def test_a_resolved_manifest_resolves_to_itself(source):
    task = {"environment.name": "CartPole-v1"}
    if "tasks" in request(source, {}):
        task = {}
    elif (family := preset_for(request(source, {})).family).startswith("LLM"):
        task = {"llm.model": "some/model", "data.source": "rows.jsonl"}
        task |= {"llm.reward": "rewards:right"} if family == "LLM reward" else {}
    manifest = resolve(request(source, task | {"training.max_steps": 3000}), None)
    assert resolve(request(manifest.model_dump(), {})) == manifest
    assert Manifest.parse(manifest.model_dump()) == manifest


def test_a_seed_of_zero_is_kept_and_a_missing_one_is_drawn():
    assert manifest_of(overrides={"training.seed": 0}).training.seed == 0
    assert len({manifest_of().training.seed for _ in range(3)}) > 1


def test_the_preset_encoder_is_only_for_plain_vectors():
    assert "encoder_config" in manifest_of().network
    assert "encoder_config" not in manifest_of(observations=SMALL_IMAGE).network
    cnn = {"network.encoder_config": {"channel_size": [8]}}
    assert manifest_of("dqn", cnn, observations=SMALL_IMAGE).network["encoder_config"] == {
        "channel_size": [8]
    }


def test_a_short_run_shrinks_only_what_the_preset_gave():
    short = {"training.max_steps": 2000, "environment.num_envs": 16}
    training = manifest_of("dqn", short).training
    assert (training.evo_steps, training.learning_delay) == (128, 125)  # 1/16, for the funnel
    training = manifest_of("dqn", short | {"training.pop_size": 4}).training
    assert (training.evo_steps, training.learning_delay) == (400, 400)
    chosen = {"training.evo_steps": 1500, "training.learning_delay": 900}
    training = manifest_of("dqn", short | chosen).training
    assert (training.evo_steps, training.learning_delay) == (1500, 900)


def test_a_short_on_policy_generation_is_whole_rollouts():
    short = {"training.max_steps": 6000, "algorithm.learn_step": 512}
    assert manifest_of("ppo", short).training.evo_steps == 512
    assert manifest_of("ppo", short | {"training.pop_size": 4}).training.evo_steps == 1536
    tiny = manifest_of("ppo", {"training.max_steps": 64})
    assert tiny.training.evo_steps == tiny.algorithm.settings["learn_step"] == 64


def test_the_user_s_range_moves_a_preset_value():
    ranges = {"mutation.rl_hp_selection.lr": {"min": 1e-7, "max": 1e-6}}
    assert manifest_of("ppo", ranges).algorithm.settings["lr"] == 1e-6


def test_a_checkpoint_takes_the_place_of_the_preset_agent():
    manifest = manifest_of("ppo", {"training.checkpoint": "a.pt", "algorithm.gamma": 0.9})
    assert (manifest.algorithm.settings, manifest.network) == ({"gamma": 0.9}, {})
    assert manifest.training.checkpoint == str(Path("a.pt").absolute())


def test_an_algorithm_is_found_in_any_case_or_suggested():
    assert find_preset("Ppo").class_name == "PPO"
    with pytest.raises(SettingError, match="Did you mean 'dqn'"):
        find_preset("dnq")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"trainig.seed": 1}, "Did you mean 'training'"),
        ({"training.max_step": 1}, "training: Unknown key 'max_step'. Did you mean 'max_steps'"),
        ({"mutation.probabilities.arch": 1}, "Did you mean 'arch_mut'"),
        ({"seed": 1}, "'seed' belongs in the section 'training'"),
        ({"training.num_envs": 1}, "belongs in the section 'environment'"),
        ({"training": {"pop_size": 2, "population_size": 3}}, "same setting"),
        ({"training.lr": 0.1}, "'lr' belongs in the section 'algorithm'"),
        ({"training.total_timesteps": 1}, "Did you mean 'training.max_steps'"),
        ({"INIT_HP": {"ALGO": "PPO"}}, "classic YAML layout"),
        ({"training": 5}, "training: expected keys and values"),
        ({"training.pop_size": 0}, "training.pop_size: should be greater than 0, not 0"),
        ({"training.pop_size": True}, "training.pop_size: expected a number"),
        ({"training.max_steps": 10.5}, "training.max_steps: .*integer"),
        ({"training.seed": -1}, "training.seed"),
        ({"training.target_score": float("nan")}, "finite"),
        ({"training.eps_end": 0.1}, "PPO is on-policy: remove training.eps_end"),
        ({"replay_buffer.max_size": 10}, "PPO is on-policy: remove replay_buffer"),
        ({"environment.name": None}, "--env-id"),
        ({"algorithm.lr": object()}, "algorithm.lr: a manifest holds only plain data"),
        ({"mutation.rl_hp_selection.lr": {"min": 2, "max": 1}}, "lr: the range is empty"),
        (
            {"mutation.rl_hp_selection.lr": {"min": 0.1, "max": 0.2}, "algorithm.lr": 0.5},
            "lr is 0.5, outside its mutation range",
        ),
        ({"training.checkpoint": "a.pt", "network.latent_dim": 8}, "brings its own"),
    ],
    ids=lambda value: str(value)[:32],
)
def test_a_bad_manifest_is_refused_with_the_cause(overrides, message):
    with pytest.raises(SettingError, match=message):
        manifest_of("ppo", overrides)


def test_a_mutation_range_takes_a_setting_s_alias():
    ranges = {"mutation.rl_hp_selection.learning_rate": {"min": 1e-4, "max": 1e-2}}
    assert list(manifest_of("ppo", ranges).mutation.rl_hp_selection) == ["lr"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("pp0", "ppo"), ("lrr", "lr"), ("pop_size", None), ("max_steps", None), ("td3", None)],
)
def test_only_a_misspelling_gets_a_suggestion(typed, meant):
    assert nearest_name(typed, ["ppo", "lr", "batch_size", "evo_steps"]) == meant


def test_precision_graphs_and_workers_are_keys():
    keys = {"training.precision": "bf16", "training.backend": "graphs", "environment.workers": 0}
    named = {"environment.name": "Acrobot-v1"}
    manifest = resolve(request("ppo", named | keys))
    assert (manifest.training.precision, manifest.training.backend) == ("bf16", "graphs")
    assert manifest.environment.workers == 0
    with pytest.raises(SettingError, match=r"training\.precision.*bf16, float32, tf32"):
        resolve(request("ppo", named | {"training.precision": "half"}))
