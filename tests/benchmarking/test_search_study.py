from dataclasses import replace

import numpy as np
import pytest

from benchmarking.pages import read_section
from benchmarking.search import evolving, methods, report, runs, statistics
from benchmarking.search.runs import Run
from benchmarking.search.tasks import TASKS


def test_the_page_shows_every_run():
    results = runs.stored()
    assert results.keys() == set(runs.all_runs())
    for name, text in report.sections(results).items():
        assert read_section(report.PAGE, name) == text


def test_the_interquartile_mean():
    assert statistics.iqm(np.array([100, 2, 4, -50])) == 3
    # Of five, the middle half is three quarters of the second and fourth, and all of the third.
    assert statistics.iqm(np.array([0, 1, 2, 7, 99])) == pytest.approx((0.75 + 2 + 5.25) / 2.5)


def test_seeds_are_drawn_within_each_task():
    steady = np.array([[0.0] * 4, [1.0] * 4])
    assert statistics.estimate(steady) == (0.5, 0.5, 0.5)
    noisy = np.random.default_rng(0).normal(size=(3, 5))
    lead = statistics.estimate(noisy + 0.1, noisy)
    assert lead.value == pytest.approx(0.1) and lead.low < 0 < lead.high


def test_a_score_that_is_lost_again_was_not_reached():
    own = [[0, 10, -150], [0, 20, -900], [0, 30, -150], [0, 40, -150]]
    results = {
        Run("ppo-pendulum", "default", 1): {"curve": own},
        Run("ppo-pendulum", "optuna", 1): {"curve": [[0, 100, -500]]},
    }
    assert statistics.time_to_match(results, ["ppo-pendulum"], "optuna") == 0.3


@pytest.mark.full
@pytest.mark.parametrize("method", ["default", "random", "tournament", "optuna", "one-long-run"])
def test_every_method_spends_the_budget(method):
    task = replace(TASKS["ppo-pendulum"], budget=160_000)
    curve = methods.METHODS[method](evolving.open_ledger(task, 0, marks=2))["curve"]
    assert curve[-1][0] == pytest.approx(task.budget, rel=0.06)
