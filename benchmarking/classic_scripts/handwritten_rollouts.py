"""A hand-written PPO population loop on `collect_rollouts` and the agents' rollout buffers."""

import torch

from agilerl.algorithms import PPO
from agilerl.components.rollout_buffer import RolloutBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.rollouts.on_policy import collect_rollouts
from agilerl.utils.utils import make_vect_envs, tournament_selection_and_mutation
from benchmarking.classic_scripts._observe import fact, show, weights

NUM_ENVS = 4

env = make_vect_envs("CartPole-v1", num_envs=NUM_ENVS, should_async_vector=False)
pop = PPO.population(
    2,
    env.single_observation_space,
    env.single_action_space,
    batch_size=64,
    learn_step=254,
    update_epochs=1,
    num_envs=NUM_ENVS,
    use_rollout_buffer=True,
)
tournament = TournamentSelection(2, True, len(pop), 1)
mutation = Mutations(0.2, 0.4, 0.2, 0.4, 0, 0, rand_seed=1)

for generation in range(2):
    for agent in pop:
        before = weights(agent.actor)
        result = collect_rollouts(agent, env)
        agent.learn()
        _, obs, done, scores, info = result
        collect_rollouts(
            agent, env, last_obs=obs, last_done=done, last_scores=scores, last_info=info
        )
        loss = agent.learn()
        agent.test(env, max_steps=10, loop=1)
    fact(f"learned in generation {generation}", not torch.equal(before, weights(agent.actor)))
    pop = tournament_selection_and_mutation(pop, tournament, mutation, "CartPole-v1")

show("population", pop)
show("collect_rollouts", result)
show("loss", loss)
show("agent.scores", agent.scores)
fact("steps are left alone", agent.steps)
fact("buffer", (agent.rollout_buffer.capacity, agent.rollout_buffer.size()))
for key in ("observations", "actions", "rewards", "dones", "values", "advantages", "returns"):
    show(f"buffer {key}", agent.rollout_buffer.buffer[key])

buffer = RolloutBuffer(3, env.single_observation_space, env.single_action_space, NUM_ENVS)
obs, _ = env.reset(seed=0)
for _ in range(3):
    action, log_prob, _, value = agent.get_action(obs)
    next_obs, reward, terminated, truncated, _ = env.step(action)
    buffer.add(obs, action, reward, terminated | truncated, value, log_prob, next_obs=next_obs)
    obs = next_obs
buffer.compute_returns_and_advantages(agent.get_action(obs)[3], terminated)
arrays, tensors = buffer.get(), buffer.get_tensor_batch(batch_size=5)
fact("get keys", sorted(arrays))
show("get observations", arrays["observations"])
show("get actions", arrays["actions"])
show("tensor batch log_probs", tensors["log_probs"])
buffer.reset()
fact("size after reset", buffer.size())
env.close()
