"""TD3 and SAC on two ranks, each of which runs this file."""

import json

import pytest
from accelerate import Accelerator

from tests.agents import assert_same, dqn_batch
from tests.ranks.jobs import started
from tests.ranks.scenarios import RANK, SHORT, seed, vector, weights
from tests.subjects.actor_critic import SUBJECTS

RUNS = [(name, members) for name in ("td3", "sac") for members in (3, 1)]


def trained(name, members):
    seed()
    subject, env = SUBJECTS[name], vector("Pendulum-v1")
    pop, fitnesses = subject.train(env, subject.population(env, members), True, **SHORT)
    assert min(agent.learn_counter for agent in pop) > 0
    return list(map(weights, pop)), fitnesses


def averaged(name, backend, **settings):
    """Half a batch on each of two ranks is the whole batch on one."""
    seed()
    options = {"accelerator": Accelerator(cpu=True), "backend": backend, "adam_eps": 1e-5}
    agent = SUBJECTS[name].make(**options, **settings)
    alone, batch = agent.clone(wrap=False), dqn_batch(agent, 1, 16)
    for _ in range(4):
        agent.learn({key: part[0, RANK::2] for key, part in batch.items()})
        alone.learn({key: part[0] for key, part in batch.items()})
    assert_same(agent, alone, tolerance=1e-3)
    return weights(agent)


@pytest.mark.full
def test_the_ranks_end_with_the_same_agents(tmp_path):
    with started(2, tmp_path, "-m", "tests.ranks.test_actor_critic_ranks") as ranks:
        first, second = (rank.results() for rank in ranks)
    assert len(first) == len(RUNS) + 2
    assert first == second


if __name__ == "__main__":
    results = {f"{name}:{members}": trained(name, members) for name, members in RUNS}
    results["td3"] = averaged("td3", "fused", policy_noise=0)
    results["discrete_sac"] = averaged("discrete_sac", "modules")
    for result in results.items():
        print("RESULT", json.dumps(result), flush=True)
