"""The families that train one agent on a Gymnasium environment."""

from typing import Any

from agilerl.errors import SettingError
from agilerl.training._cleanrl import derive
from agilerl.training._families._family import EPSILON_KEYS, REPLAY_KEYS, Family, given
from agilerl.training._manifest import Manifest
from agilerl.training._request import Sections
from agilerl.training._settings import setting_names
from agilerl.training.presets import Preset, find_preset


class OnPolicy(Family):
    name = "on-policy"
    funnels = True

    def derive(self, sections: Sections, asked: Sections) -> None:
        derive(sections)
        algorithm = sections["algorithm"]
        is_default = not asked["algorithm"].keys() & {"learn_step", "num_steps"}
        if is_default and isinstance(algorithm.get("learn_step"), int):
            algorithm["learn_step"] = min(
                algorithm["learn_step"], sections["training"]["max_steps"]
            )

    def shortest_generation(self, sections: Sections) -> int:
        rollout = sections["algorithm"].get("learn_step")
        return max(super().shortest_generation(sections), rollout if type(rollout) is int else 0)

    def trainer_class(self) -> Any:
        from agilerl.training._on_policy import OnPolicyTrainer

        return OnPolicyTrainer

    def trainer(self, manifest: Manifest, task: Any, device: str) -> Any:
        return self.trainer_class()(task, **self.training_settings(manifest))


class OffPolicy(Family):
    name = "off-policy"
    funnels = True
    keys = (*Family.keys, *REPLAY_KEYS, *EPSILON_KEYS)

    def refuse_unused_keys(self, asked: Sections, preset: Preset) -> None:
        super().refuse_unused_keys(asked, preset)
        if "eps_start" not in preset.sections()["training"] and (
            unused := given(asked, EPSILON_KEYS)
        ):
            raise SettingError(f"{preset.class_name} has no epsilon: remove {', '.join(unused)}.")

    def trainer_class(self) -> Any:
        from agilerl.training._off_policy import OffPolicyTrainer

        return OffPolicyTrainer

    def trainer(self, manifest: Manifest, task: Any, device: str) -> Any:
        from agilerl.components.replay_buffer import PrioritizedReplayBuffer, ReplayBuffer

        if manifest.replay_buffer is None:
            raise SettingError(f"{manifest.algorithm.name} needs replay_buffer.max_size.")
        size, alpha = manifest.replay_buffer.max_size, manifest.replay_buffer.alpha
        if alpha is None:
            memory = ReplayBuffer(size, device=device)
        else:
            memory = PrioritizedReplayBuffer(size, alpha, device=device)
        return self.trainer_class()(
            task,
            memory,
            private_replay=manifest.private_replay,
            n_step="n_step" in setting_names(find_preset(manifest.algorithm.name)),
            **self.training_settings(manifest),
        )
