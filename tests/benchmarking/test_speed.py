import json

import pytest

from benchmarking.libraries import AGILERL, OURS, Library, RunError
from benchmarking.speed import __main__ as speed
from benchmarking.speed.cases import CASES, HEADLINE, Run
from benchmarking.speed.comparison import Comparison
from benchmarking.speed.jobs.__main__ import JOBS
from benchmarking.speed.report import growth_table, setting, speed_table
from benchmarking.speed.results import Results


def measurement(seconds, **changes):
    counts = {"env_steps": 1000, "updates": 100, "update_rows": 4000, "eval_steps": 500}
    rest = {"members": 8, "best_fitness": 1, "peak_megabytes": 400, "megabytes": [300] * 4}
    rest["parameters"] = [1000] * 8
    return {"seconds": seconds, "core_share": 1, "date": "today", **counts, **rest, **changes}


def test_every_case_names_jobs_that_exist():
    assert {run.job for case in CASES for run in case.runs} == set(JOBS)


def test_equal_work_is_judged_on_the_speedup():
    sides = Comparison([measurement(2, updates=101, eval_steps=900)], [measurement(10)])
    assert sides.mismatches == {}
    assert (sides.verdict(5), sides.verdict(6)) == ("met", "missed")


def test_less_work_is_flagged_and_counts_against_the_speedup():
    sides = Comparison([measurement(2, updates=60)], [measurement(10)])
    assert sides.mismatches == {"updates": 0.6}
    assert sides.least_speedup == pytest.approx(3)  # 5x on 60% of the updates
    assert (sides.verdict(2.9), sides.verdict(4)) == ("met", "not shown: less work")
    assert "updates -40%, at least 3.00x if equal" in speed_table({HEADLINE[0]: sides})


def test_more_work_is_flagged_but_earns_nothing():
    sides = Comparison([measurement(2, updates=200)], [measurement(10)])
    assert (sides.mismatches, sides.least_speedup) == ({"updates": 2}, 5)


def test_a_count_that_our_side_did_not_keep_meets_no_target():
    uncounted = {key: value for key, value in measurement(1).items() if key != "updates"}
    assert Comparison([uncounted], [measurement(10)]).verdict(1) == "not shown: less work"


def test_seeds_are_pooled_and_their_range_is_shown():
    sides = Comparison([measurement(1), measurement(4)], [measurement(10), measurement(10)])
    assert "**4.00x** (2.50 to 10.00, 2 seeds) | 7x, missed" in speed_table({HEADLINE[0]: sides})


def test_a_time_taken_on_a_shared_core_is_flagged():
    quiet = Comparison([measurement(1)], [measurement(10)])
    shared = Comparison([measurement(1)], [measurement(20, core_share=0.5)])
    text = setting({HEADLINE[0]: quiet, HEADLINE[1]: shared})
    assert text.endswith("the core was shared: `ppo-mixed`.")


@pytest.mark.parametrize(
    ("megabytes", "cells"),
    [([100, 300, 301, 303] + [303] * 4, "+1.0% | met"), ([300, 300, 310, 330], "+10.0% | missed")],
)
def test_memory_growth_is_measured_after_the_first_quarter(megabytes, cells):
    sides = Comparison([measurement(1, megabytes=megabytes)], [])
    assert cells in growth_table({CASES[-1]: sides})


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """Stand in for the jobs. Like numba, ours compile a kernel when the cache lacks it."""
    launches = []

    def run(library, module, name, job, scale, seed, core, variables):
        launches.append((name, job))
        kernel = tmp_path / variables["NUMBA_CACHE_DIR"] / "kernel.nbc"
        compiles = library == OURS and not kernel.exists()
        if compiles:
            kernel.parent.mkdir(parents=True, exist_ok=True)
            kernel.touch()
        return "A warning\n" + json.dumps(measurement(9 if compiles else 1))

    monkeypatch.setattr(Library, "run", run)
    monkeypatch.setattr(Library, "install", lambda self: None)
    monkeypatch.setattr(Library, "versions", lambda self: {"torch": "2"})
    monkeypatch.setattr(Library, "fingerprint", lambda self, *_: self.name)
    monkeypatch.setattr(speed, "Results", lambda *options: Results(*options, tmp_path))
    monkeypatch.setattr(speed, "PAGE", tmp_path / "performance.md")
    speed.PAGE.write_text("<!-- results -->\nNothing yet\n<!-- /results -->\n")
    return launches


def test_a_warm_time_excludes_compiling_and_a_cold_one_includes_it(launches, tmp_path):
    results = Results(1, 0, tmp_path)
    assert results.get(Run(OURS, "job"), 0)["seconds"] == 1
    assert results.get(Run(OURS, "job", cold=True), 0)["seconds"] == 9


def test_a_result_is_reused_only_for_the_same_seed_scale_and_code(launches, monkeypatch, tmp_path):
    run = Run(AGILERL, "job")
    for scale, seed in [(1, 0), (1, 0), (1, 1), (0.5, 0)]:
        Results(scale, 0, tmp_path).get(run, seed)
    assert len(launches) == 3
    monkeypatch.setattr(Library, "fingerprint", lambda self, *_: "edited")
    Results(1, 0, tmp_path).get(run, 0)
    assert len(launches) == 4


def test_the_full_benchmark_writes_every_case_to_the_page(launches):
    assert speed.main(["--seeds", "2"]) == 0
    page = speed.PAGE.read_text()
    assert [case.name for case in CASES if case.description not in page] == []
    assert launches.count(("agilerl", "ppo-cartpole")) == 2
    assert launches.count(("agilerl", "ppo-cnn")) == 1


def test_fresh_measures_again(launches):
    for options in ([], [], ["--fresh"]):
        speed.main(["--only", "ppo-cnn", *options])
    assert launches.count(("agilerl", "ppo-cnn")) == 2


@pytest.mark.parametrize("options", [["--scale", "0.25"], ["--only", "*-cnn"]])
def test_a_partial_run_leaves_the_page_alone(launches, options):
    assert speed.main(options) == 0
    assert "Nothing yet" in speed.PAGE.read_text()


def test_a_failed_job_fails_the_command_and_leaves_the_page_alone(launches, monkeypatch):
    working = Library.run

    def run(library, module, name, job, *arguments, **options):
        if job == "dqn-cnn":
            raise RunError("Traceback")
        return working(library, module, name, job, *arguments, **options)

    monkeypatch.setattr(Library, "run", run)
    assert speed.main([]) == 1
    assert "Nothing yet" in speed.PAGE.read_text()
    assert ("ours", "dqn-long") in launches
