"""The encoder of a recurrent network: a module with a memory, perhaps behind a feature net."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from agilerl.errors import SettingError, nearest_name, unknown_name
from agilerl.modules import _checks
from agilerl.modules._checks import Config
from agilerl.modules._recurrent import Recurrent
from agilerl.modules.base import PLACEMENT, Device, EvolvableModule
from agilerl.modules.configs import LstmNetConfig
from agilerl.modules.lstm import EvolvableLSTM
from agilerl.spaces._observations import encoded_size, is_image

_LSTM = dict(LstmNetConfig(hidden_state_size=128, num_layers=2).items())
_FEATURES = 128


def has_memory(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, Recurrent)


def build_recurrent_encoder(
    space: spaces.Space,
    cls: Any,
    config: Config | None,
    latent_dim: int,
    name: str,
    device: Device,
    build_features: Callable[[Any, Config | None, int], EvolvableModule],
    needs_features: bool,
) -> Recurrent:
    """`cls` is the memory's class, or else the feature net's, and then the memory is an LSTM.

    The settings in `config` that the memory does not take are the feature net's, as are those in
    its `feature_config`. `build_features` takes that net's class, settings and width.
    """
    if config is not None and not hasattr(config, "items"):
        raise SettingError(f"encoder_config must be a dict of settings, not {config!r}.")
    given = dict((config or {}).items())
    kind, feature_cls = (cls, None) if has_memory(cls) else (EvolvableLSTM, cls)
    feature_cls = given.pop("feature_cls", feature_cls)
    features = dict((given.pop("feature_config", None) or {}).items())
    own = set(_checks.arguments(kind)) - PLACEMENT
    settings = {key: value for key, value in given.items() if key in own}
    features |= {key: value for key, value in given.items() if key not in own}
    if issubclass(kind, EvolvableLSTM) and "hidden_state_size" not in settings:
        settings = _LSTM | settings
    if settings.get("output_activation") is None:
        settings["output_activation"] = features.get("activation", "ReLU")

    structured = is_image(space) or isinstance(space, (spaces.Dict, spaces.Tuple))
    if not (structured or needs_features or features or feature_cls):
        if settings.setdefault("input_size", encoded_size(space)) != encoded_size(space):
            raise SettingError(
                f"input_size is {settings['input_size']}, but an observation has "
                f"{encoded_size(space)} numbers. Leave it out, or give the settings of an encoder "
                "to go before the memory."
            )
        return kind(num_outputs=latent_dim, name=name, device=device, **settings)
    settings.setdefault("input_size", settings.get("dim", _FEATURES))  # a transformer's width
    encoder = kind(num_outputs=latent_dim, name=name, device=device, **settings)
    try:
        encoder.feature_net = build_features(feature_cls, features or None, encoder.input_size)
    except SettingError:
        for key in given.keys() - own:
            if nearest_name(key, own):
                raise unknown_name(
                    f"{kind.__name__} setting in encoder_config:", key, own
                ) from None
        raise
    encoder._feature_cls = feature_cls
    return encoder


def describe_recurrent_encoder(encoder: Recurrent) -> dict[str, Any]:
    """The `config` that builds it as it is now."""
    if (net := encoder.feature_net) is None:
        return encoder.net_config
    config = encoder.net_config | {"input_size": encoder.input_size}
    if encoder._feature_cls is None:
        return config | {"feature_config": net.net_config}
    features = {k: v for k, v in net.init_dict.items() if k not in ("num_outputs", "device")}
    return config | {"feature_cls": encoder._feature_cls, "feature_config": features}
