"""Two algorithms of a user's own, written on `RLAlgorithm` with names of the user's choosing."""

import numpy as np
import torch
from torch import optim

from agilerl.algorithms.core import OptimizerWrapper, RLAlgorithm
from agilerl.algorithms.core.registry import HyperparameterConfig, NetworkGroup, RLParameter
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.networks import ContinuousQNetwork, DeterministicActor, StochasticActor, ValueNetwork
from agilerl.training.train_off_policy import train_off_policy
from agilerl.training.train_on_policy import train_on_policy
from agilerl.utils.utils import make_vect_envs
from benchmarking.classic_scripts._observe import fact, parameter_count, show, weights


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


class Own(RLAlgorithm):
    def test(self, env, swap_channels=False, max_steps=None, loop=1):
        obs, _ = env.reset()
        total, running = np.zeros(env.num_envs), np.ones(env.num_envs, bool)
        for _ in range(max_steps or 500):
            obs, reward, terminated, truncated, _ = env.step(self.best(obs))
            total += reward * running
            running &= ~(terminated | truncated)
            if not running.any():
                break
        self.fitness.append(total.mean())
        return total.mean()


class Gradient(Own):
    """A deterministic policy gradient, with RMSprop and a target for the critic."""

    def __init__(
        self,
        observation_space,
        action_space,
        index=0,
        hp_config=None,
        learning_rate=1e-3,
        batch_size=16,
        learn_step=4,
        gamma=0.9,
        device="cpu",
        accelerator=None,
        wrap=True,
    ):
        super().__init__(observation_space, action_space, index, hp_config, device, accelerator)
        self.learning_rate, self.gamma = learning_rate, gamma
        self.batch_size, self.learn_step = batch_size, learn_step
        self.action_low, self.action_high = map(torch.tensor, (action_space.low, action_space.high))
        self.actor = DeterministicActor(observation_space, action_space, device=self.device)
        self.judge = ContinuousQNetwork(observation_space, action_space, device=self.device)
        self.slow = self.judge.clone()
        self.descent = OptimizerWrapper(optim.RMSprop, self.actor, self.learning_rate)
        self.fitting = OptimizerWrapper(optim.RMSprop, self.judge, self.learning_rate)
        self.register_network_group(NetworkGroup(eval_network=self.actor, policy=True))
        self.register_network_group(
            NetworkGroup(eval_network=self.judge, shared_networks=self.slow)
        )
        self.size = parameter_count(self.judge)
        self.register_mutation_hook(self.measure)

    def measure(self):
        self.size = parameter_count(self.judge)

    @torch.no_grad()
    def best(self, obs):
        share = (self.actor(self.preprocess_observation(obs)) + 1) / 2
        return self.action_low.lerp(self.action_high, share).numpy()

    @torch.no_grad()
    def get_action(self, obs):
        action = self.actor(self.preprocess_observation(obs))
        return (action + 0.1 * torch.randn_like(action)).clamp(-1, 1).numpy()

    def learn(self, experiences):
        obs, next_obs = (self.preprocess_observation(experiences[k]) for k in ("obs", "next_obs"))
        with torch.no_grad():
            future = self.slow(next_obs, self.actor(next_obs)) * (1 - experiences["done"])
        error = self.judge(obs, experiences["action"]) - experiences["reward"] - self.gamma * future
        critic_loss = descend(self.fitting, error.square().mean())
        actor_loss = descend(self.descent, -self.judge(obs, self.actor(obs)).mean())
        for slow, fast in zip(self.slow.parameters(), self.judge.parameters(), strict=True):
            slow.data.lerp_(fast.data, 0.05)
        return actor_loss, critic_loss


class ActorCritic(Own):
    """One-step advantages, with an optimizer for each network."""

    def __init__(
        self,
        observation_space,
        action_space,
        index=0,
        hp_config=None,
        lr_policy=1e-3,
        lr_value=3e-3,
        learn_step=32,
        gamma=0.9,
        device="cpu",
        accelerator=None,
        wrap=True,
    ):
        super().__init__(observation_space, action_space, index, hp_config, device, accelerator)
        self.lr_policy, self.lr_value = lr_policy, lr_value
        self.learn_step, self.gamma = learn_step, gamma
        self.actor = StochasticActor(observation_space, action_space, device=self.device)
        self.baseline = ValueNetwork(observation_space, device=self.device)
        self.policy_optimizer = OptimizerWrapper(optim.Adam, self.actor, self.lr_policy)
        self.value_optimizer = OptimizerWrapper(optim.Adam, self.baseline, self.lr_value)
        self.register_network_group(NetworkGroup(eval_network=self.actor, policy=True))
        self.register_network_group(NetworkGroup(eval_network=self.baseline))

    def best(self, obs):
        return self.get_action(obs)[0]

    @torch.no_grad()
    def get_action(self, obs, action_mask=None):
        obs = self.preprocess_observation(obs)
        return tuple(part.numpy() for part in (*self.actor(obs), self.baseline(obs)[:, 0]))

    def learn(self, experiences):
        obs, actions, _, rewards, dones, _, next_obs, next_done = experiences
        seen = self.preprocess_observation(np.concatenate([*obs, next_obs]))
        values = self.baseline(seen).view(len(obs) + 1, -1)
        rewards, ended = (torch.tensor(np.float32(x)) for x in (rewards, [*dones[1:], next_done]))
        advantage = (
            rewards + self.gamma * (1 - ended) * values[1:].detach() - values[:-1]
        ).flatten()
        self.actor(seen[: len(advantage)])
        log_prob = self.actor.action_log_prob(torch.tensor(np.concatenate(actions)))
        loss = (advantage.square() - advantage.detach() * log_prob).mean()
        for optimizer in self.policy_optimizer, self.value_optimizer:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in self.policy_optimizer, self.value_optimizer:
            optimizer.step()
        return loss.item()


def observe(kind, env_name, rate, optimizer, train, *memory):
    env = make_vect_envs(env_name, num_envs=4, should_async_vector=False)
    name, both = kind.__name__, (env.single_observation_space, env.single_action_space)
    ranges = HyperparameterConfig(**{rate: RLParameter(min=1e-5, max=1e-1)})
    pop = kind.population(2, *both, hp_config=ranges)
    agent = pop[0].clone(5)
    fact(f"{name} attributes", sorted(agent.evolvable_attributes()))
    fact(f"{name} rates", sorted(set(agent.get_lr_names())))
    fact(f"{name} optimizer", getattr(agent, optimizer).network_names)

    (agent,) = Mutations(0, 0, 0, 0, 0, 1, rand_seed=1).mutation([agent])
    in_use = getattr(agent, optimizer).optimizer.param_groups[0]["lr"]
    fact(
        f"{name} rate follows", (agent.mut, in_use == getattr(agent, rate) != getattr(pop[0], rate))
    )
    for _ in range(4):
        (agent,) = Mutations(0, 1, 0.5, 0, 0, 0).mutation([agent])
    if kind is Gradient:
        fact("target and hook follow", parameter_count(agent.slow) == agent.size)
    agent.save_checkpoint("own.pt")
    fact(f"{name} loads", torch.equal(weights(kind.load("own.pt").actor), weights(agent.actor)))

    before = weights(pop[0].actor)
    pop, fitnesses = train(
        env,
        env_name,
        name,
        pop,
        *memory,
        max_steps=128,
        evo_steps=64,
        eval_steps=10,
        tournament=TournamentSelection(2, True, 2, 1),
        mutation=Mutations(0, 0, 0, 0, 0, 1, rand_seed=1),
        verbose=False,
    )
    fact(f"{name} steps", pop[0].steps)
    show(f"{name} fitnesses", fitnesses)
    fact(f"{name} learned", not torch.equal(before, weights(pop[0].actor)))
    env.close()


if __name__ == "__main__":
    observe(
        Gradient, "Pendulum-v1", "learning_rate", "descent", train_off_policy, ReplayBuffer(500)
    )
    observe(ActorCritic, "CartPole-v1", "lr_value", "value_optimizer", train_on_policy)
