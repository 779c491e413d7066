"""The encoder for an observation space, and made-up inputs for it."""

import inspect
import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from agilerl.errors import SettingError, unknown_name
from agilerl.modules import (
    EvolvableCNN,
    EvolvableIMPALA,
    EvolvableMLP,
    EvolvableModule,
    EvolvableMultiInput,
    EvolvableResNet,
    EvolvableSimBa,
    _checks,
)
from agilerl.modules._blocks import PROBES
from agilerl.modules._checks import Config
from agilerl.modules.base import PLACEMENT, Device
from agilerl.modules.configs import MlpNetConfig
from agilerl.spaces._observations import encoded_size, image_shape, is_image, leaves

_BY_NAME = {"ResNet": EvolvableResNet, "IMPALA": EvolvableIMPALA}
_RESNET = {
    "channel_size": 32,
    "kernel_size": 3,
    "stride_size": 2,
    "num_blocks": 2,
    "output_activation": "ReLU",
}


def build_encoder(
    space: spaces.Space,
    cls: Any,
    config: Config | None,
    latent_dim: int,
    name: str,
    device: Device,
    simba: bool = False,
) -> EvolvableModule:
    """An encoder of class `cls`, or of the class that suits `space`, with `latent_dim` outputs."""
    is_vector = not (isinstance(space, (spaces.Dict, spaces.Tuple)) or is_image(space))
    if simba and (cls not in (None, EvolvableSimBa) or not is_vector):
        warnings.warn("simba is not used: it needs vectors and no encoder_cls.", stacklevel=2)
    if cls is not None:
        return _custom_encoder(space, cls, config, latent_dim, name, device)
    inputs: Any
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        cls, inputs = EvolvableMultiInput, space
    elif is_image(space):
        cls, inputs = EvolvableCNN, image_shape(space)
    else:
        cls, inputs = EvolvableSimBa if simba else EvolvableMLP, encoded_size(space)
    return cls(inputs, latent_dim, name=name, device=device, **_with_defaults(cls, config, space))


def _custom_encoder(
    space: spaces.Space, cls: Any, config: Config | None, latent_dim: int, name: str, device: Device
) -> EvolvableModule:
    """The user's class, given `config` and whichever of the usual arguments it takes."""
    if isinstance(cls, str):
        if cls not in _BY_NAME:
            raise unknown_name("encoder_cls", cls, _BY_NAME)
        if not is_image(space):
            raise SettingError(f"encoder_cls={cls!r} takes images, not {space}. Try simba=True.")
        cls = _BY_NAME[cls]
    if not (isinstance(cls, type) and issubclass(cls, EvolvableModule)):
        raise SettingError(f"encoder_cls must be a subclass of EvolvableModule, not {cls!r}.")
    accepted = _checks.arguments(cls)
    if "num_outputs" not in accepted:
        raise SettingError(f"To be an encoder, {cls.__name__} must take `num_outputs`.")
    usual: dict[str, Any] = {
        "num_inputs": encoded_size(space),
        "observation_space": space,
        "name": name,
    }
    if is_image(space):
        usual["input_shape"] = image_shape(space)
    usual |= _RESNET if cls is EvolvableResNet else {}
    settings = usual | _checks.settings("encoder_config", config, cls, ())
    settings |= {"num_outputs": latent_dim, "device": device}
    settings = {key: value for key, value in settings.items() if key in accepted}
    try:
        inspect.signature(cls).bind(**settings)
    except TypeError as error:
        raise SettingError(f"encoder_config does not suit {cls.__name__}: {error}.") from None
    return cls(**settings).to(device)


def _with_defaults(cls: type, config: Config | None, space: spaces.Space) -> dict[str, Any]:
    settings = _checks.settings("encoder_config", config, cls, PLACEMENT)
    if cls is EvolvableMLP:
        if isinstance(config, MlpNetConfig):
            # The dataclass's defaults for these two are a head's.
            settings["output_layernorm"] = config.output_layernorm or config.layer_norm
            settings["output_vanish"] = False
        if "hidden_size" not in settings:
            settings = {"hidden_size": [64, 64], "min_mlp_nodes": 16} | settings
        settings.setdefault("output_layernorm", settings.get("layer_norm", True))
        settings.setdefault("output_vanish", False)
    elif cls is EvolvableCNN:
        settings = _default_cnn(space) | settings
    elif cls is EvolvableSimBa:
        settings = {"hidden_size": 128, "num_blocks": 2} | settings
    elif not settings:
        settings = {"latent_dim": 16, "cnn_config": _default_cnn(space)}
    if settings.get("output_activation") is None:
        settings["output_activation"] = settings.get("activation", "ReLU")
    return settings


def _default_cnn(space: spaces.Space) -> dict[str, Any]:
    """Two 3x3 layers, or smaller ones on a board that those do not fit."""
    sides = [min(image_shape(part)[1:]) for _, part in leaves(space) if is_image(part)]
    side = min(sides, default=5)
    kernels = [min(3, side), min(3, max(1, side - 2))]
    return {"channel_size": [32, 32], "kernel_size": kernels, "stride_size": [1, 1]}


def vector_probes(space: spaces.Space) -> Tensor | None:
    """Encoded observations such as `space` might give, flattened."""
    if isinstance(space, spaces.Box):
        low, high = (torch.tensor(np.ravel(b).astype(np.float64)) for b in (space.low, space.high))
        bounded = (high - low) < 1e6
        centre = ((low + high) / 2).where(bounded, 0)
        reach = ((high - low) / 2).where(bounded, 3)
        # Bounds are often far wider than what an agent sees, so try many scales within them.
        scale = 0.6 * 0.05 ** torch.rand(PROBES, 1)
        return (centre + reach * scale * torch.randn(PROBES, len(low))).clamp(low, high).float()
    if isinstance(space, spaces.MultiBinary):
        return torch.randint(2, (PROBES, encoded_size(space))).float()
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        parts = [
            torch.zeros(PROBES, n).scatter_(1, torch.randint(n, (PROBES, 1)), 1) for n in sizes
        ]
        return torch.cat(parts, 1)
    return None
