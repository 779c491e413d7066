"""The options that CleanRL's scripts rely on."""

import pytest
import torch

from agilerl.algorithms import PPO
from agilerl.errors import SettingError
from agilerl.utils.utils import make_vect_envs
from tests.agents import SUBJECTS, ppo_batch

ppo = SUBJECTS["ppo"]


def test_the_rate_falls_over_the_run_and_comes_back_between_generations(monkeypatch):
    rates, learn = [], PPO._learn.__func__

    def watched(cls, cohort, *rest):
        rates.append(cohort.rate("optimizer").tolist())
        return learn(cls, cohort, *rest)

    monkeypatch.setattr(PPO, "_learn", classmethod(watched))
    env = make_vect_envs("CartPole-v1", 4, should_async_vector=False)
    pop = ppo.population(env, 2, lr=0.08, anneal_lr=True)
    pop[1].anneal_lr = False
    pop, _ = ppo.train(env, pop, max_steps=128, evo_steps=64)
    assert rates == [pytest.approx([rate, 0.08]) for rate in (0.08, 0.06, 0.04, 0.02)]
    assert pop[0].lr == 0.08


@pytest.mark.parametrize("norm", ["rollout", "minibatch", "none"])
def test_advantages_are_standardised_where_asked(norm, monkeypatch):
    agent, seen = ppo.make(advantage_norm=norm, batch_size=8, backend="eager"), []
    rows = ppo_batch(agent, 1, 32) | {"valid": torch.ones(1, 32, dtype=torch.bool)}
    rows["advantage"] = torch.arange(32.0)[None]

    def update(cohort, batch):
        seen.append(batch["advantage"][0])
        return (torch.zeros(1),) * 3

    monkeypatch.setattr(PPO, "_update", staticmethod(update))
    PPO._learn(agent._cohort(), rows, [32])
    batches = torch.stack(seen)
    assert batches.shape == (8, 8)
    assert torch.allclose(batches.std(1), torch.ones(8)) == (norm == "minibatch")
    assert batches.mean().item() == pytest.approx(15.5 if norm == "none" else 0, abs=1e-6)


@pytest.mark.parametrize("backend", ["fused", "eager"])
def test_a_value_that_has_moved_past_the_clip_stays(backend):
    settings = {"clip_vloss": True, "share_encoders": False, "update_epochs": 1}
    agent = ppo.make(backend=backend, advantage_norm="none", **settings)
    rows, before = ppo_batch(agent, 1, 16), [p.clone() for p in agent.critic.parameters()]
    # The value is near 0 now, was -5 in the rollout, and should be 5.
    rows |= {"return": torch.full((1, 16), 5.0), "advantage": torch.full((1, 16), 10.0)}
    PPO._learn(agent._cohort(), rows, [16])
    assert all(map(torch.equal, before, agent.critic.parameters()))
    agent.clip_vloss = False
    PPO._learn(agent._cohort(), rows, [16])
    assert not all(map(torch.equal, before, agent.critic.parameters()))


def test_adam_gets_its_epsilon_and_a_bad_choice_is_refused():
    assert ppo.make(adam_eps=1e-5).optimizer.param_groups[0]["eps"] == 1e-5
    with pytest.raises(SettingError, match="Did you mean 'minibatch'"):
        ppo.make(advantage_norm="minibach")
