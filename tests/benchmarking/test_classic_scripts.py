"""The classic-style scripts on this library alone. `make dropin` compares them with AgileRL."""

import runpy

import numpy as np
import pytest
import torch

from benchmarking.classic_scripts import script_names
from benchmarking.classic_scripts._observe import describe, parse

# Observations that AgileRL 2.7.1 prints too.
EXPECTED = {
    "builtin_off_policy": {"files": "['dqn_0.pt', 'dqn_1.pt', 'dqn_2.pt', 'elite.pt']"},
    "builtin_on_policy": {"elite history": "([128, 256, 256], 2)"},
    "continuous_control": {"TD3 history": "([32, 64, 64], 2)", "DDPG updates": "8"},
    "custom_algorithm": {
        "Gradient rates": "['learning_rate']",
        "ActorCritic steps": "[64, 128, 128]",
    },
    "custom_module": {"evolvable mutation": "widen", "evolvable parameters": "(1922, 1922)"},
    "handwritten_dqn": {"memory": "(200, 200, 384, True)", "children's indices": "[5, 6]"},
    "handwritten_ppo": {"masked actions": "{1}", "Box history": "([128], 1)"},
    "handwritten_rollouts": {"buffer": "(64, 256)"},
    "more_networks": {"SimBa parameters": "17250", "ResNet parameters": "21730"},
    "networks": {"QNetwork parameters": "9412", "StochasticActor parameters": "9284"},
    "normalised_observations": {"normalised": "[[2.75, -2.83]]", "counts": "[128.0, 128.0]"},
    "observation_spaces": {"DQN image replay": "Tensor[4, 3, 8, 10] uint8"},
    "rainbow": {"masked actions": "[1, 1, 1, 1]"},
    "recurrent_ppo": {"steps": "[64, 128, 128]", "parameters": "7106"},
    "subclass": {"stored actions": "[0.0]", "PPO.learn calls": "8"},
    "with_accelerator": {"PPO steps": "[64, 128, 128]", "DQN steps": "[64, 128, 128]"},
}


@pytest.mark.parametrize("name", script_names())
def test_script_runs_and_observes_what_it_does_on_agilerl(name, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_module(f"benchmarking.classic_scripts.{name}", run_name="__main__")
    observations = parse(capsys.readouterr().out)
    assert {label: observations[label] for label in EXPECTED[name]} == EXPECTED[name]
    assert [label for label, text in observations.items() if text == "False"] == []


def test_a_description_holds_types_and_shapes_but_no_values():
    value = ([1.0, 2.0, np.float64(3)], {"b": torch.ones(2, 1), "a": np.zeros(3, np.uint8)})
    assert describe(value) == (
        "(list[float | float64], dict{a: ndarray[3] uint8, b: Tensor[2, 1] float32})"
    )


def test_observations_are_picked_out_of_other_output():
    assert parse("Training...\n@ steps = [0]\n50% done\n@ a b = x = y\n") == {
        "steps": "[0]",
        "a b": "x = y",
    }


def test_a_repeated_label_is_refused():
    with pytest.raises(ValueError, match="twice"):
        parse("@ loss = float\n@ loss = Tensor\n")
