"""Schedulers, close decisions and confirmation on two ranks, each of which runs this file."""

import json
from dataclasses import asdict

import pytest

import agilerl
from tests.ranks.jobs import started
from tests.ranks.scenarios import weights

RUNS = {"pbt": 5, "pb2": 2, "halving": 4, "funnel": 4}


def run(scheduler):
    sections = {"algorithm": {"name": "ppo", "learn_step": 16}, "search": {"race": 100}}
    options = {"scheduler": scheduler, "population": RUNS[scheduler], "num_envs": 2, "seed": 0}
    options |= {"steps": 128, "evo_steps": 32, "verbose": False}
    whole = agilerl.evolve(sections, "CartPole-v1", **options)
    begun = agilerl.evolve(sections, "CartPole-v1", callback=lambda g: g.stop(), **options)
    results = whole, agilerl.resume(begun.run_dir, verbose=False)
    results += (agilerl.replay(whole.run_dir, seed=0, verbose=False),)
    episodes = max(member.episodes for record in whole.history for member in record.members)
    return episodes, *([weights(r.best), asdict(r.winner), len(r.population)] for r in results)


@pytest.mark.full
def test_the_ranks_agree_and_resume_exactly(tmp_path):
    with started(2, tmp_path, "-m", "tests.ranks.test_search_ranks") as ranks:
        first, second = (rank.results() for rank in ranks)
    assert first == second and max(own[0] for own in first.values()) > 4
    for name, (_, whole, resumed, replayed) in first.items():
        assert whole == resumed and whole[2] == (1 if name in ("halving", "funnel") else RUNS[name])
        assert replayed[1]["network"] == whole[1]["network"]


if __name__ == "__main__":
    for name in RUNS:
        print("RESULT", json.dumps([name, run(name)]), flush=True)
