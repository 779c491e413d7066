"""CleanRL's scripts, each as an algorithm and a preset."""

from typing import Any, NamedTuple


class Script(NamedTuple):
    algorithm: str
    preset: str
    envpool: bool = False

    def sections(self) -> dict[str, Any]:
        environment = {"backend": "envpool"} if self.envpool else {}
        return {
            "algorithm": {"name": self.algorithm},
            "training": {"preset": self.preset},
            "environment": environment,
        }


# Without ".py", the names ppo, dqn, c51 and pqn are the algorithms, with this library's defaults.
SCRIPTS = {
    name: script
    for names, script in {
        "ppo": Script("ppo", "classic"),
        "ppo_continuous_action": Script("ppo", "mujoco"),
        "ppo_atari ppo_atari_multigpu": Script("ppo", "atari"),
        "ppo_atari_envpool ppo_atari_envpool_xla_jax": Script("ppo", "atari", envpool=True),
        "ppo_atari_envpool_xla_jax_scan": Script("ppo", "atari", envpool=True),
        "ppo_atari_lstm": Script("ppo", "atari-lstm"),
        "ppo_procgen": Script("ppo", "procgen"),
        "ppo_rnd_envpool": Script("rnd", "atari", envpool=True),
        "ppo_trxl": Script("trxl", "memory"),
        "ppg_procgen": Script("ppg", "procgen"),
        "rpo_continuous_action": Script("rpo", "mujoco"),
        "dqn dqn_jax": Script("dqn", "classic"),
        "dqn_atari dqn_atari_jax": Script("dqn", "atari"),
        "c51 c51_jax": Script("c51", "classic"),
        "c51_atari c51_atari_jax": Script("c51", "atari"),
        "rainbow_atari": Script("rainbow", "atari"),
        "qdagger_dqn_atari_impalacnn qdagger_dqn_atari_jax_impalacnn": Script("qdagger", "atari"),
        "pqn": Script("pqn", "classic"),
        "pqn_atari_envpool": Script("pqn", "atari", envpool=True),
        "pqn_atari_envpool_lstm": Script("pqn", "atari-lstm", envpool=True),
        "ddpg_continuous_action ddpg_continuous_action_jax": Script("ddpg", "mujoco"),
        "td3_continuous_action td3_continuous_action_jax": Script("td3", "mujoco"),
        "sac_continuous_action": Script("sac", "mujoco"),
        "sac_atari": Script("sac", "atari"),
    }.items()
    for name in names.split()
}
