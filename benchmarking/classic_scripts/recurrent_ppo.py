"""Recurrent PPO: in the built-in loop, in a hand-written one, and acting step by step."""

import torch

from agilerl.algorithms import PPO
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.modules import EvolvableLSTM
from agilerl.rollouts.on_policy import collect_rollouts_recurrent
from agilerl.training.train_on_policy import train_on_policy
from agilerl.typing import BPTTSequenceType
from agilerl.utils.utils import create_population, make_vect_envs
from benchmarking.classic_scripts._observe import fact, parameter_count, show, weights

NUM_ENVS = 4
NET_CONFIG = {"encoder_config": {"hidden_state_size": 32}}
INIT_HP = {
    "BATCH_SIZE": 4,
    "LEARN_STEP": 64,
    "UPDATE_EPOCHS": 1,
    "RECURRENT": True,
    "USE_ROLLOUT_BUFFER": True,
    "MAX_SEQ_LEN": 8,
}

env = make_vect_envs("CartPole-v1", num_envs=NUM_ENVS, should_async_vector=False)
spaces = env.single_observation_space, env.single_action_space
pop = create_population("PPO", NET_CONFIG, INIT_HP, *spaces, population_size=2, num_envs=NUM_ENVS)
fact("parameters", parameter_count(pop[0].actor))
fact("mutations", sorted(pop[0].actor.mutation_methods))
pop, fitnesses = train_on_policy(
    env,
    "CartPole-v1",
    "PPO",
    pop,
    max_steps=128,
    evo_steps=64,
    eval_steps=10,
    tournament=TournamentSelection(2, True, len(pop), 1),
    mutation=Mutations(0.2, 0.4, 0.2, 0.4, 0, 0, rand_seed=1),
    verbose=False,
)
fact("steps", pop[0].steps)

for kind in BPTTSequenceType:
    agent = PPO(
        *spaces,
        net_config=NET_CONFIG,
        batch_size=4,
        learn_step=64,
        update_epochs=1,
        share_encoders=kind != BPTTSequenceType.MAXIMUM,
        num_envs=NUM_ENVS,
        use_rollout_buffer=True,
        recurrent=True,
        bptt_sequence_type=kind,
        max_seq_len=4,
    )
    before = weights(agent.actor)
    _, obs, done, scores, info = collect_rollouts_recurrent(agent, env)
    agent.learn()
    collect_rollouts_recurrent(
        agent, env, last_obs=obs, last_done=done, last_scores=scores, last_info=info
    )
    show(f"{kind.value} loss", agent.learn())
    fact(f"{kind.value} learned", not torch.equal(before, weights(agent.actor)))
    fact(f"{kind.value} architecture", agent.get_hidden_state_architecture())

show("agent.hidden_state", agent.hidden_state)
show("buffer", agent.rollout_buffer.buffer["hidden_states"]["shared_encoder_h"])
show("test", agent.test(env, max_steps=10, loop=1))

obs, _ = env.reset(seed=0)
hidden_state = agent.get_initial_hidden_state(NUM_ENVS)
for _ in range(3):
    result = agent.get_action(obs, hidden_state=hidden_state)
    obs, hidden_state = env.step(result[0])[0], result[4]
show("get_action", result)
env.close()

lstm = EvolvableLSTM(input_size=4, hidden_state_size=32, num_outputs=3, num_layers=2)
state = {key: torch.zeros(2, 5, 32) for key in ("lstm_h", "lstm_c")}
show("LSTM", lstm(torch.zeros(5, 4), state))
fact("LSTM tensors", {key: list(value.shape) for key, value in lstm.state_dict().items()})
fact("LSTM settings", lstm.init_dict)
