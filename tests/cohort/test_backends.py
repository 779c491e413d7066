"""The stacked back ends against the modules themselves."""

import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from agilerl.algorithms import DQN
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._eager import plan_buckets
from agilerl.cohort._graph import ACTIVATIONS, read_graph
from agilerl.cohort._schedule import Schedule
from tests.agents import SUBJECTS, net

widths = st.lists(st.integers(3, 40), min_size=1, max_size=3)
members = st.tuples(
    widths, widths, st.sampled_from(list(ACTIVATIONS)), st.booleans(), st.integers(1, 140)
)


@pytest.mark.parametrize("backend", ["fused", "eager"])
@given(specs=st.lists(members, min_size=1, max_size=3), features=st.integers(1, 35))
@settings(derandomize=True, max_examples=30, deadline=None, database=None)
def test_outputs_and_gradients_match_the_modules(backend, specs, features):
    torch.manual_seed(0)
    agents = [
        DQN(
            spaces.Box(-1, 1, (features,)),
            spaces.Discrete(5),
            net_config=net(encoder, head, 11, activation=activation, layer_norm=norm),
        )
        for encoder, head, activation, norm, _ in specs
    ]
    for tensor in (t for agent in agents for t in agent.actor.state_dict().values()):
        tensor += 0.2 * torch.randn_like(tensor)
    cohort, rows = Cohort(agents, backend), [spec[-1] for spec in specs]
    cohort.use_rows(rows)
    x = torch.randn(len(rows), max(rows), features, requires_grad=True)
    weights = torch.randn(len(rows), max(rows), 5)
    (q,) = cohort.forward(x, "actor")
    cohort.mean((q * weights).sum(-1)).sum().backward()
    for m, (agent, n) in enumerate(zip(agents, rows, strict=True)):
        own_x = x[m, :n].detach().requires_grad_()
        own_q = agent.actor(own_x)
        (own_q * weights[m, :n]).sum(-1).mean().backward()
        assert_close(q[m, :n], own_q, rtol=1e-4, atol=1e-4)
        assert_close(x.grad[m, :n], own_x.grad, rtol=1e-3, atol=1e-4)
        for parameter in agent.actor.parameters():
            stacked = cohort.backend.arena.grad(m, parameter)
            assert_close(stacked, parameter.grad, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_fused_activations_hold_far_from_zero(activation):
    agent = SUBJECTS["dqn"].make(net_config=net(activation=activation, layer_norm=False))
    x = torch.randn(1, 50, 5) * torch.logspace(-3, 4, 50)[:, None]
    agent._cohort().use_rows([50])
    with torch.no_grad():
        assert_close(
            agent._cohort().forward(x, "actor")[0][0], agent.actor(x[0]), rtol=1e-3, atol=1e-4
        )


def test_padding_is_bounded():
    sizes = [(16, 64), (18, 64), (200, 64), (16, 512), (16, 64)]
    configs = [
        net([width], activation="ReLU" if i < 4 else "ELU") for i, (width, _) in enumerate(sizes)
    ]
    graphs = [read_graph([SUBJECTS["dqn"].make(net_config=config).actor]) for config in configs]
    assert sorted(plan_buckets(graphs, [batch for _, batch in sizes], 1.5)) == [
        [0, 1],
        [2],
        [3],
        [4],
    ]


def test_every_member_sees_each_of_its_rows_once_in_a_pass():
    schedule, seen = Schedule.passes([10, 4, 0], [4, 3, 9], [1, 2, 3], stride=10), [[], [], []]
    for counts, index in schedule.padded("cpu"):
        for own, rows, count in zip(seen, index, counts, strict=True):
            own += [rows[:count].tolist()] if count else []
    assert [[len(batch) for batch in own] for own in seen] == [[4, 4, 2], [3, 1, 3, 1], []]
    assert sorted(np.concatenate(seen[0])) == list(range(10))
    assert sorted(seen[1][0] + seen[1][1]) == sorted(seen[1][2] + seen[1][3]) == [10, 11, 12, 13]


def test_a_members_tensors_save_without_the_rest_of_the_arena(tmp_path):
    agents = [SUBJECTS["dqn"].make() for _ in range(3)]
    Cohort(agents, "fused")
    assert all(p.untyped_storage().nbytes() == p.nbytes for p in agents[1].actor.parameters())
    safetensors.torch.save_model(agents[1].actor, tmp_path / "actor")
    assert_close(safetensors.torch.load_file(tmp_path / "actor"), agents[1].actor.state_dict())
