"""Recurrent PPO and TrXL. A member's rows of a batch are one sequence, with episodes in it."""

from dataclasses import replace

import torch

from agilerl.algorithms.core._recurrence import Memory
from agilerl.algorithms.trxl import TrXL
from tests import agents

_PPO = agents.SUBJECTS["ppo"]
_WIDEST = 1024  # of any member's traces


def lstm_net(encoder=(16,), head=(16,), latent=16, **options):
    """Members with 20 and 19 in `encoder` get like LSTMs, which run together."""
    config = agents.net(encoder, head, latent, **options)
    size = {"hidden_state_size": (encoder[0] + 1) // 2, "num_layers": len(encoder)}
    config["encoder_config"] |= size | {"input_size": 12, "min_hidden_state_size": 4}
    return config


def batch(agent, members, rows):
    state = {}
    for name, encoder in agent._encoders().items():
        state[name] = torch.rand(members, 1, encoder._span, _WIDEST)
        state[name][..., encoder._width - 1] = 1 + torch.arange(
            encoder._span
        )  # a TrXL's step count
    memory = {"state": state, "starts": torch.rand(members, rows) < 0.2}
    return agents.ppo_batch(agent, members, rows) | memory


def act(cohort, batch):
    return cohort.call(cohort.lead._act, Memory(cohort, cohort.rows.most).see(batch["obs"]), None)[
        0
    ]


def outputs(agent, obs):
    def run(network):
        latent, _ = network.extract_features(obs, network.initialize_hidden_state(5))
        return network.head_net(latent)

    return {name: run(network) for name, network in agent._networks().items()}


_RECURRENT = replace(
    _PPO,
    action_spaces=[_PPO.action_spaces[1], _PPO.action_spaces[5]],
    batch=batch,
    value=lambda agent, obs: agent.get_action(obs)[3].item(),
    on_tape=False,
    skips={"True-2.0": "a second step has a state of its own, whose value is never trained"},
    act=act,
    outputs=outputs,
    growth=("encoder.feature_net.add_node", "head_net.add_node", "add_latent_node"),
)
_TRXL = {"trxl_num_layers": 2, "trxl_num_heads": 2, "trxl_dim": 8, "trxl_memory_length": 3}

SUBJECTS = {
    "recurrent": replace(
        _RECURRENT,
        settings=_PPO.settings | {"recurrent": True, "batch_size": 4, "max_seq_len": 4},
        config=lstm_net,
        for_value={"max_seq_len": 1, "batch_size": 16},
        for_policy={"max_seq_len": 1, "batch_size": 32, "learn_step": 64, "lr": 1e-2, "steps": 800},
    ),
    "trxl": replace(
        _RECURRENT,
        cls=TrXL,
        settings=_PPO.settings | _TRXL | {"clip_vloss": False, "advantage_norm": "minibatch"},
        growth=(*_RECURRENT.growth, "encoder.add_node"),
        for_policy={"batch_size": 32, "learn_step": 64, "lr": 1e-2, "steps": 800},
    ),
}
