"""`Population`, the loggers and an agent's `metrics`."""

import csv
import math
from pathlib import Path

import pytest
from gymnasium import spaces

from agilerl.algorithms import DQN, PPO
from agilerl.errors import SettingError
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.logger import CSVLogger
from agilerl.population import Population
from agilerl.rollouts import collect_rollouts
from agilerl.utils.utils import (
    default_progress_bar,
    init_loggers,
    make_vect_envs,
    run_selection_and_mutation,
)
from tests.envs import Matching

SPACES = spaces.Box(0, 100, (1,)), spaces.Discrete(2)


def take_turn(agent, scores, fitness, **logged):
    agent.init_training_step()
    agent.add_scores(scores)
    for name, value in logged.items():
        agent.metrics.log(name, value)
    agent.finalize_training_step(10)
    agent.fitness.append(fitness)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_script_learns_and_stops_at_its_target(capsys):
    env = make_vect_envs(make_env=Matching, num_envs=8, should_async_vector=False)
    agents = PPO.population(
        size=2,
        observation_space=env.single_observation_space,
        action_space=env.single_action_space,
        device="cpu",
        lr=0.002,
        learn_step=128,
        num_envs=8,
        use_rollout_buffer=True,
    )
    tournament, mutations = TournamentSelection(2, True, 2), Mutations(1, 0, 0, 0, 0, 0)
    pbar = default_progress_bar(5000)
    loggers = init_loggers(algo="PPO", env_name="Matching", pbar=pbar, csv=True)
    population = Population(agents=agents, loggers=loggers)
    while population.all_below(5000):
        for agent in population.agents:
            agent.init_training_step()
            scores, *_ = collect_rollouts(agent, env)
            agent.metrics.log("loss", agent.learn())
            agent.add_scores(scores)
            agent.finalize_training_step(128)
            agent.test(env, max_steps=None, loop=2)
        population.increment_evo_step()
        population.report_metrics(clear=True)
        if population.should_stop(0.9):
            break
        population.update(
            run_selection_and_mutation(
                tournament, population=population.agents, mutation=mutations, env_name="Matching"
            )
        )
    population.finish()
    pbar.close()

    assert population.all_below(5000)
    rows = rows_of("metrics.csv")
    assert [int(row["train/global_step"]) for row in rows[:2]] == [256, 512]
    assert float(rows[0]["train/mean_score"]) < 0.7 < float(rows[-1]["train/mean_score"])
    assert len(population.agents[0].scores) == 64 * len(rows)  # each episode once
    assert f"Generation {len(rows)}: " in capsys.readouterr().out


def test_a_report_covers_what_came_since_the_last():
    population = Population(DQN.population(2, *SPACES))
    first, second = population.agents
    take_turn(first, [100.0], 0.0, loss=50)
    population.report_metrics()
    take_turn(first, [1, 3], 10.0, loss=2)
    take_turn(second, [8], math.nan, loss=4)
    named = population.report_metrics().to_dict()
    assert named["train/global_step"] == 30
    assert (named["train/agent_0/score"], named["train/mean_score"]) == (2, 5)
    assert (named["train/agent_0/loss"], named["train/mean_loss"]) == (2, 3)
    assert named["eval/best_fitness"] == named["eval/mean_fitness"] == 10
    assert (first.steps, first.metrics.steps, first.scores) == ([10, 20, 20], 20, [100, 1, 3])


def test_equal_scores_in_a_row_are_all_kept():
    agent = DQN(*SPACES)
    agent.init_training_step()
    agent.add_scores([500])
    agent.add_scores([500])
    assert agent.scores == [500, 500]


def test_every_agent_must_pass_the_target_and_min_evo_steps_must_pass():
    population = Population(DQN.population(2, *SPACES), min_evo_steps=1)
    for agent, fitness in zip(population.agents, (5, 9), strict=True):
        take_turn(agent, [], fitness)
    assert not population.should_stop(4)
    population.increment_evo_step()
    assert [population.should_stop(target) for target in (4, 5, None)] == [True, False, False]


def test_metrics_are_cloned_and_saved():
    agent = DQN(*SPACES)
    take_turn(agent, [1], 1, loss=2)
    agent.save_checkpoint("agent.pt")
    clone = agent.clone()
    agent.metrics.log("loss", 4)
    means = [a.metrics.get_mean("loss") for a in (agent, clone, DQN.load("agent.pt"))]
    assert means == [3, 2, 2]


def test_a_subclass_may_keep_its_own_attribute_called_metrics():
    agent = DQN(*SPACES)
    agent.metrics = {"mine": 1}
    assert agent.clone().metrics == {"mine": 1}


def test_a_turn_must_begin_before_it_ends():
    with pytest.raises(SettingError, match="init_training_step"):
        DQN(*SPACES).finalize_training_step(10)


def test_a_metric_that_comes_late_gets_a_column():
    population = Population([DQN(*SPACES)], loggers=[CSVLogger("logs/run.csv")])
    for logged in {}, {"loss": 2}:
        take_turn(population.agents[0], [], 1, **logged)
        population.report_metrics()
    rows = rows_of("logs/run.csv")
    assert [(r["train/global_step"], r["train/mean_loss"]) for r in rows] == [
        ("10", ""),
        ("20", "2.0"),
    ]


@pytest.mark.full
def test_the_real_trackers_get_the_report(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for variable in ("HOME", "WANDB_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    try:
        loggers = init_loggers(
            algo="DQN",
            env_name="ALE/Pong-v5",
            pbar=None,
            wb=True,
            tensorboard=True,
            wandb_kwargs={"project": "mine"},
            init_hyperparams={"LR": 0.5},
        )
        population = Population([DQN(*SPACES)], loggers=loggers)
        take_turn(population.agents[0], [], 7)
        population.report_metrics()
        run = wandb.run
        assert (run.project, run.config.LR, run.summary["eval/agent_0/fitness"]) == ("mine", 0.5, 7)
        population.finish()
        assert wandb.run is None
    finally:
        wandb.teardown()
    (folder,) = (tmp_path / "tensorboard_logs").iterdir()
    (event,) = reader.EventAccumulator(str(folder)).Reload().Scalars("eval/agent_0/fitness")
    assert (event.step, event.value) == (10, 7)
