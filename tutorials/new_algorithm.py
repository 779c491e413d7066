"""A new algorithm in one file: Munchausen DQN (arXiv:2007.14430). Its population trains as one.

`act` and `update` serve every member at once, so each tensor is [member, row, ...].
"""

import copy

import torch

from agilerl.algorithms.core import OptimizerWrapper, StackedAlgorithm
from agilerl.algorithms.core.registry import HyperparameterConfig, NetworkGroup, RLParameter
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.networks import QNetwork
from agilerl.training.train_off_policy import train_off_policy
from agilerl.utils.utils import make_vect_envs


class MunchausenDQN(StackedAlgorithm):
    """Soft Q-learning that adds the scaled log-probability of the action taken to its reward."""

    def __init__(
        self,
        observation_space,
        action_space,
        net_config=None,
        lr=1e-3,
        gamma=0.99,
        tau=0.02,
        alpha=0.9,
        temperature=0.03,
        **common,
    ):
        super().__init__(observation_space, action_space, **common)
        self.lr, self.gamma, self.tau = lr, gamma, tau
        self.alpha, self.temperature = alpha, temperature

        self.actor = QNetwork(
            observation_space, action_space, device=self.device, **net_config or {}
        )
        self.actor_target = copy.deepcopy(self.actor)
        self.register_network_group(NetworkGroup(self.actor, self.actor_target, policy=True))
        self.optimizer = OptimizerWrapper(torch.optim.Adam, self.actor, self.lr)

    @staticmethod
    def act(cohort, obs, mask, epsilon):
        (q,) = cohort.forward(obs, "actor")
        if epsilon is not None:
            explores = torch.rand_like(q[..., :1]) < epsilon[:, None, None]
            q = torch.where(explores, torch.rand_like(q), q)
        return (q if mask is None else torch.where(mask, q, -torch.inf)).argmax(-1)

    @staticmethod
    def update(cohort, batch):
        # A setting is a tensor [member], since each member has its own value.
        gamma, alpha = cohort.setting("gamma")[:, None], cohort.setting("alpha")[:, None]
        temperature = cohort.setting("temperature")[:, None, None]

        def taken(values):
            return values.gather(-1, batch.action[..., None]).squeeze(-1)

        with torch.no_grad():
            (now,) = cohort.forward(batch.obs, "actor_target")
            (later,) = cohort.forward(batch.next_obs, "actor_target")
            bonus = taken(temperature * (now / temperature).log_softmax(-1)).clamp(min=-1)
            log_policy = (later / temperature).log_softmax(-1)
            soft_value = (log_policy.exp() * (later - temperature * log_policy)).sum(-1)
            future = torch.where(batch.terminated, 0, gamma * soft_value)
            target = batch.reward + alpha * bonus + future

        (q,) = cohort.forward(batch.obs, "actor")
        loss = cohort.mean((taken(q) - target).square())
        cohort.step("optimizer", loss)
        cohort.follow("actor_target", "actor", cohort.setting("tau"))
        return loss


if __name__ == "__main__":
    mutation = Mutations(0.4, 0.2, 0.2, 0, 0, 0.4, mutate_elite=False, rand_seed=0)
    env = make_vect_envs("CartPole-v1", num_envs=8)
    population = MunchausenDQN.population(
        4,
        env.single_observation_space,
        env.single_action_space,
        learn_step=4,
        hp_config=HyperparameterConfig(
            lr=RLParameter(min=1e-4, max=1e-2), temperature=RLParameter(min=0.01, max=0.3)
        ),
    )
    population, _ = train_off_policy(
        env,
        "CartPole-v1",
        "Munchausen DQN",
        population,
        ReplayBuffer(50_000),
        max_steps=20_000,
        evo_steps=4_000,
        tournament=TournamentSelection(2, elitism=True, population_size=4, eval_loop=1),
        mutation=mutation,
    )
    population[0].save_checkpoint("munchausen.pt")
    print("Return on fresh episodes:", MunchausenDQN.load("munchausen.pt").test(env))
    env.close()
