"""An agent on its way to another rank."""

import os
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from torch import nn

from agilerl.hpo._surgery import change_architecture
from agilerl.storage._message import from_bytes, to_bytes
from agilerl.training._templates import Templates, pack, pack_quickly
from tests.agents import SUBJECTS, VECTOR, assert_same

MIXED = spaces.Dict(image=spaces.Box(0, 255, (12, 12, 1), np.uint8), mode=spaces.Discrete(2))


@pytest.mark.parametrize("packer", [pack, pack_quickly])
@pytest.mark.parametrize("space", [VECTOR, MIXED], ids=["vector", "mixed"])
@pytest.mark.parametrize("name", SUBJECTS)
def test_an_agent_arrives_whole(name, space, packer):
    subject = SUBJECTS[name]
    templates, agent = Templates([subject.make(space)]), subject.make(space, index=7, lr=0.5)
    change_architecture(subject.practise(agent), "head_net.add_layer")
    agent.fitness, agent._parent, agent.note = [np.float64(2)], 3, {"mine": (1, 2)}
    packed = packer(agent)
    arrived = templates.unpack(from_bytes(to_bytes(packed)))
    assert ("frozen" in packed) == (packer is pack_quickly)
    assert_same(arrived, agent)
    for attribute in "index", "lr", "fitness", "_parent", "note":
        assert getattr(arrived, attribute) == getattr(agent, attribute)


class Mine(nn.Linear):
    pass


@pytest.mark.parametrize(
    "alter",
    [
        lambda agent: agent.actor.register_forward_hook(print),
        lambda agent: agent.optimizer.register_step_pre_hook(print),
        lambda agent: next(agent.actor.parameters()).register_hook(print),
        lambda agent: agent.register_mutation_hook(print),
        lambda agent: setattr(agent, "extra", Mine(1, 1)),
    ],
)
def test_the_users_own_parts_come_from_the_template(alter):
    alter(agent := SUBJECTS["dqn"].make())
    assert "frozen" not in pack_quickly(agent)


def test_hooks_outlast_a_change_of_architecture():
    dqn, calls = SUBJECTS["dqn"], []
    agent = dqn.make()
    agent.actor.register_forward_hook(lambda *_: calls.append("forward"))
    next(agent.actor.parameters()).register_hook(lambda _: calls.append("backward"))
    templates = Templates([agent])
    change_architecture(agent, "head_net.add_layer")
    dqn.practise(templates.unpack(from_bytes(to_bytes(pack_quickly(agent)))), updates=1)
    assert set(calls) == {"forward", "backward"}


def test_thawing_builds_only_an_agents_parts():
    agent = SUBJECTS["dqn"].make()
    packed = pack_quickly(agent) | {"frozen": pickle.dumps(os.getcwd)}
    with pytest.raises(pickle.UnpicklingError, match="cannot hold"):
        Templates([agent]).unpack(packed)
