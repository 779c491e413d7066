"""CleanRL's flags. They stand under a manifest's `algorithm`, and become the keys they mean."""

from typing import Any

from agilerl.errors import SettingError
from agilerl.training._manifest_names import LLM_OPTIONS, TABLE_OPTIONS, TASK_OPTIONS
from agilerl.training.presets import Preset

Sections = dict[str, Any]

_ON_POLICY = {"norm_adv": ["algorithm.advantage_norm"]}
_OFF_POLICY = {
    "buffer_size": ["replay_buffer.max_size"],
    "learning_starts": ["training.learning_delay"],
    "train_frequency": ["algorithm.learn_step"],
}
_TEAMS = {"sum_scores": ["training.sum_scores"]}
_TABLE = {name: [f"data.{name}"] for name in TABLE_OPTIONS}
_LLM = {name: [key] for name, key in LLM_OPTIONS.items()} | {
    **{name: _TABLE[name] for name in ("delimiter", "encoding", "header_line", "holdout")},
    "lora_r": ["network.r"],
    **{name: [f"network.{name}"] for name in ("lora_alpha", "lora_dropout", "target_modules")},
}
_OF_FAMILY = {
    **dict.fromkeys(("LLM preference", "LLM supervised"), _LLM),
    "LLM reward": _LLM
    | {name: [key] for name, key in TASK_OPTIONS.items()}
    | {"importance_cap": ["algorithm.vllm_importance_sampling_cap"]},
    "bandit": _TABLE | {name: _OFF_POLICY[name] for name in ("buffer_size", "learning_starts")},
    "on-policy": _ON_POLICY,
    "off-policy": _OFF_POLICY,
    "multi-agent on-policy": _TEAMS,
    "multi-agent off-policy": _TEAMS
    | _OFF_POLICY
    | {
        "lr": ["algorithm.lr_actor", "algorithm.lr_critic"],
        "exploration_noise": ["algorithm.expl_noise"],
    },
}
_EPSILON = {
    "start_e": ["training.eps_start"],
    "end_e": ["training.eps_end"],
    "exploration_fraction": ["training.exploration_fraction"],
}
_WARM_UP = {"learning_starts": ["training.learning_delay", "training.random_steps"]}
_DETERMINISTIC = _WARM_UP | {
    "lr": ["algorithm.lr_actor", "algorithm.lr_critic"],
    "exploration_noise": ["algorithm.expl_noise"],
    "policy_frequency": ["algorithm.policy_freq"],
}
_OWN = {
    "llm-ppo": {"lr": ["algorithm.lr_actor"]},
    "dqn": _EPSILON,
    "c51": _EPSILON,
    "qdagger": _EPSILON,
    "rainbow": {
        "n_atoms": ["algorithm.num_atoms"],
        "prioritized_replay_alpha": ["replay_buffer.alpha"],
        "prioritized_replay_beta": ["algorithm.beta"],
        "prioritized_replay_eps": ["algorithm.prior_eps"],
    },
    "ppg": {"adv_norm_fullbatch": ["algorithm.advantage_norm"]},
    "trxl": {"init_lr": ["algorithm.lr"], "init_ent_coef": ["algorithm.ent_coef"]},
    "ddpg": _DETERMINISTIC,
    "td3": _DETERMINISTIC,
    "sac": _WARM_UP
    | {
        "lr": ["algorithm.lr_actor", "algorithm.lr_critic"],
        "policy_lr": ["algorithm.lr_actor"],
        "q_lr": ["algorithm.lr_critic"],
        "update_frequency": ["algorithm.learn_step"],
    },
}
_NORMS = {"norm_adv": "minibatch", "adv_norm_fullbatch": "rollout"}
#: Flags whose meaning depends on other settings, each with the setting that it decides.
_DERIVED = {"num_steps": "learn_step", "num_minibatches": "batch_size"}
#: Pairs of keys that decide the same thing, so one that is laid over the other removes it.
RIVALS = (
    *(("algorithm", *pair) for pair in _DERIVED.items()),
    ("training", "exploration_fraction", "eps_decay"),
)


def flags_of(preset: Preset) -> list[str]:
    return [*_renamed(preset), *(_DERIVED if preset.family.endswith("on-policy") else ())]


def translate(sections: Sections, preset: Preset) -> Sections:
    """`sections` with each flag that only has another name here under that name."""
    sections = {name: dict(own) if isinstance(own, dict) else own for name, own in sections.items()}
    settings = sections.get("algorithm", {})
    for flag, keys in _renamed(preset).items():
        if flag not in settings:
            continue
        value = settings.pop(flag)
        if flag in _NORMS:
            if not isinstance(value, bool):
                raise SettingError(f"{flag} must be true or false, not {value!r}.")
            value = _NORMS[flag] if value else "none"
        for key in keys:
            section, name = key.split(".")
            if name in sections.setdefault(section, {}):
                raise SettingError(f"{flag} sets {key}, which is given too. Give only one.")
            sections[section][name] = value
    for section, *pair in RIVALS:
        if all(sections.get(section, {}).get(key) is not None for key in pair):
            raise SettingError(f"{' and '.join(pair)} decide the same thing. Give only one.")
    return sections


def derive(sections: Sections) -> None:
    """Replace `num_steps` and `num_minibatches` in an on-policy algorithm's complete sections."""
    settings, num_envs = sections["algorithm"], sections["environment"]["num_envs"]
    if "num_steps" in settings:
        settings["learn_step"] = _count(settings.pop("num_steps"), "num_steps") * num_envs
    if "num_minibatches" not in settings:
        return
    if sections["training"]["checkpoint"] is not None:
        raise SettingError("With a checkpoint, give batch_size and not num_minibatches.")
    parts = _count(settings.pop("num_minibatches"), "num_minibatches")
    size, unit = _count(settings["learn_step"], "learn_step"), "rows"
    if settings["name"] == "TrXL":
        longest = settings.get("max_seq_len", 1)
    else:
        recurrent = settings.get("recurrent") or sections["network"].get("recurrent")
        longest = settings.get("max_seq_len") if recurrent else 1
    if longest != 1:
        steps = -(-size // num_envs)
        size, unit = num_envs * -(-steps // _count(longest or steps, "max_seq_len")), "sequences"
    if parts > size:
        raise SettingError(f"num_minibatches is {parts}, but a rollout has only {size} {unit}.")
    settings["batch_size"] = size // parts


def _renamed(preset: Preset) -> dict[str, list[str]]:
    common = {} if preset.name == "pqn" else _OF_FAMILY.get(preset.family, {})
    return common | _OWN.get(preset.name, {})


def _count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 1 or value % 1:
        raise SettingError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)
