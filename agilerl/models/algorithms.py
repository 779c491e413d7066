"""An algorithm, and its constructor's arguments."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

__all__ = ["AlgorithmSpec", "DDPGSpec", "DQNSpec", "PPOSpec", "RainbowDQNSpec", "TD3Spec"]


class AlgorithmSpec(BaseModel):
    """Every further keyword is a setting. One that is left out has the constructor's default."""

    model_config = ConfigDict(extra="allow")

    name: str
    net_config: dict[str, Any] | None = None


class DDPGSpec(AlgorithmSpec):
    name: Literal["DDPG"] = "DDPG"


class DQNSpec(AlgorithmSpec):
    name: Literal["DQN"] = "DQN"


class PPOSpec(AlgorithmSpec):
    name: Literal["PPO"] = "PPO"


class RainbowDQNSpec(AlgorithmSpec):
    name: Literal["RainbowDQN"] = "RainbowDQN"


class TD3Spec(AlgorithmSpec):
    name: Literal["TD3"] = "TD3"
