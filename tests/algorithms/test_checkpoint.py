from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import agilerl
from agilerl.algorithms import DQN, PPO
from agilerl.errors import CheckpointError
from agilerl.storage._archive import read_archive, write_archive
from agilerl.storage._codec import ClassName
from tests.agents import CHOICE, SUBJECTS, VECTOR, assert_same, net


class Annealed(DQN):
    def __init__(self, halving, *args, **kwargs):
        super().__init__(*args, lr=0.5, **kwargs)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, halving, gamma=0.5)
        self._visits = np.zeros(3)


def test_a_subclass_comes_back_with_its_arguments_attributes_and_scheduler(tmp_path):
    agent = SUBJECTS["dqn"].practise(Annealed(2, VECTOR, CHOICE, net_config=net(), device="cpu"))
    agent._visits[1] = 4
    for _ in range(3):
        agent.scheduler.step()
    agent.save_checkpoint(tmp_path / "agent")
    loaded = DQN.load(tmp_path / "agent")
    assert (type(loaded), loaded.lr, loaded._visits.tolist()) == (Annealed, 0.25, [0, 4, 0])
    assert_same(loaded, agent)
    SUBJECTS["dqn"].practise(loaded).scheduler.step()
    assert (loaded.lr, agent.lr) == (0.125, 0.25)


@pytest.fixture
def path(tmp_path):
    SUBJECTS["dqn"].make().save_checkpoint(tmp_path / "agent.pt")
    return tmp_path / "agent.pt"


def test_an_agent_that_does_not_fit_is_named(path):
    with pytest.raises(CheckpointError, match=r"agent\.pt.*holds a DQN agent, not a PPO"):
        PPO.load(path)
    with pytest.raises(CheckpointError, match=r"agent\.pt.*action_space is Discrete\(3\)"):
        DQN(VECTOR, spaces.Discrete(4)).load_checkpoint(path)


@pytest.mark.parametrize("name", ["pathlib:Path", "never_imported:Network"])
def test_a_file_can_name_only_an_imported_torch_module(path, name):
    saved = read_archive(path, "checkpoint")
    saved["networks"]["actor"]["settings"]["encoder_cls"] = ClassName(name)
    write_archive(path, "checkpoint", saved)
    with pytest.raises(CheckpointError, match=f"needs the class {name}"):
        agilerl.load(path)


@pytest.mark.parametrize("value", [Path(), [torch.nn.Linear(1, 1)], Counter(), [np.float32]])
def test_what_would_not_come_back_as_it_was_is_named_and_left_out(tmp_path, value):
    agent = SUBJECTS["dqn"].make()
    agent.mine = value
    with pytest.warns(UserWarning, match="cannot hold the agent's 'mine'"):
        agent.save_checkpoint(tmp_path / "agent")
    assert not hasattr(DQN.load(tmp_path / "agent"), "mine")


def test_loading_leaves_the_global_seed_alone(path):
    before = torch.get_rng_state()
    DQN.load(path)
    assert torch.equal(torch.get_rng_state(), before)


class Tempered(DQN):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.log_alpha = torch.nn.Parameter(torch.zeros(1, device=self.device))
        self.alpha_optimizer = torch.optim.SGD([self.log_alpha], lr=1)
        self.scale = torch.ones(2)


def test_a_bare_parameter_keeps_training_and_tensors_follow_the_device(tmp_path):
    agent = Tempered(VECTOR, CHOICE)
    agent.log_alpha.data.fill_(3)
    agent.save_checkpoint(tmp_path / "agent")
    loaded = DQN.load(tmp_path / "agent")
    loaded.log_alpha.sum().backward()
    loaded.alpha_optimizer.step()
    assert loaded.log_alpha.item() == 2
    assert DQN.load(tmp_path / "agent", device="meta").scale.is_meta


def test_a_module_that_works_through_a_hook_must_be_passed_in(tmp_path):
    network = torch.nn.utils.spectral_norm(torch.nn.Linear(5, 3))
    network.weight = network.weight.detach()
    DQN(VECTOR, CHOICE, actor_network=network).save_checkpoint(tmp_path / "agent")
    with pytest.raises(CheckpointError, match="a hook"):
        DQN.load(tmp_path / "agent")
