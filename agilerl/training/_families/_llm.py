"""The families that fine-tune a pretrained language model."""

import functools
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from os.path import abspath, exists, expanduser
from typing import Any

from agilerl.data._names import is_function
from agilerl.data._records import is_hub_name
from agilerl.errors import SettingError
from agilerl.ranks._world import join
from agilerl.training import _llm_data as rows
from agilerl.training._environment import Given, _load, recipe_parts
from agilerl.training._families._family import Family, given
from agilerl.training._manifest import LLM, Manifest
from agilerl.training._request import Sections
from agilerl.training.presets import Preset

_OF_TABLES = ("label", "ignore", "text", "decimal")
OF_DATA = ("reward", "skip_long", "prompt_column", "answer_column")
_EVAL_BATCH, _EVAL_EPISODES, _MAX_TURNS = 32, 32, 10


@dataclass
class _Task:
    llm: LLM
    tokenizer: Any
    lessons: Callable[[], Any]


class FineTuning(Family):
    """Everything that can be checked without the model's weights is checked as the task opens."""

    has_episodes = False
    keys: Collection[str] = ("data", "llm", "training.eval_steps", "training.eval_loop")
    _UNUSED: tuple[str, ...] = ("reward", "max_turns")
    #: The keys of which one must say what it learns from, and what to say if none does.
    _SOURCES: tuple[tuple[str, ...], str] = (
        ("data.source", "environment.name", "environment.entrypoint"),
        "data: give --data FILE, or data=",
    )

    def refuse_unused_keys(self, asked: Sections, preset: Preset) -> None:
        training, env = asked.get("training", {}), asked.get("environment", {})
        if training.get("checkpoint") is not None:
            raise SettingError(
                "A language model starts from an adapter: use --adapter, or adapter=."
            )
        keys = [*(f"data.{key}" for key in _OF_TABLES), *(f"llm.{key}" for key in self._UNUSED)]
        unused = given(asked, [*keys, "environment.workers", *{"tasks"}.difference(self.keys)])
        unused += ["training.eval_loop"] * (training.get("eval_loop", 1) != 1)
        unused += ["training.backend"] * (training.get("backend", "auto") != "auto")
        unused += ["environment.backend"] * (env.get("backend", "gymnasium") != "gymnasium")
        unused += ["environment.num_envs"] * (env.get("num_envs", 1) != 1)
        if unused:
            raise SettingError(f"{preset.class_name} does not use {', '.join(unused)}: remove it.")
        if training.get("precision") == "tf32":
            raise SettingError("A language model's precision is float32 or bf16.")
        if given(asked, ["llm.adapter"]) and asked.get("network"):
            raise SettingError("The LoRA settings cannot change: the adapter brings its own.")
        if not given(asked, ["llm.model"]):
            raise SettingError(f"{preset.class_name} needs a model: give --model NAME, or model=.")
        if not given(asked, self._SOURCES[0]):
            raise SettingError(f"{preset.class_name} needs {self._SOURCES[1]}.")
        plain = {k: v for k, v in env.items() if k not in ("num_envs", "backend", "path") and v}
        super().refuse_unused_keys(asked | {"environment": plain}, preset)

    def fit_network(self, network: Sections, asked: Sections, preset: Preset, *spaces: Any) -> Any:
        """The network is the LoRA adapter. One that a run starts from brings its own settings."""
        return {} if given(asked, ["llm.adapter"]) else preset.sections()["network"]

    def network_of(self, agent: Any, network: Sections) -> Sections:
        return network

    def shortest_generation(self, sections: Sections) -> int:
        return 1

    def spaces(self, task: _Task) -> tuple[Any, ...]:
        return ()

    def derive(self, sections: Sections, asked: Sections) -> None:
        llm, data, settings = sections["llm"], sections["data"] or {}, sections["algorithm"]
        modules = sections["network"].get("target_modules")
        if isinstance(modules, str) and re.fullmatch(r"[\w.]+([, ]+[\w.]+)*", modules):
            sections["network"]["target_modules"] = re.split(r"[, ]+", modules)  # not a pattern
        for section, key in (
            (llm, "model"),
            (llm, "adapter"),
            (data, "source"),
            (data, "eval_source"),
        ):
            if (name := section.get(key)) and not (data.get("unrecorded") and key == "source"):
                is_path = exists(path := abspath(expanduser(name)))
                is_name = key == "model" or is_function(name) or is_hub_name(name)
                section[key] = path if is_path or not is_name else name
        if llm["prompts"] is None:  # enough for one update
            size, group = settings["batch_size"], settings.get("group_size", 1)
            are_counts = all(type(number) is int and number > 0 for number in (size, group))
            llm["prompts"] = max(size // group, 1) if are_counts else 1
        if "precision" not in asked.get("training", {}) and _on_a_gpu(
            sections["training"]["device"]
        ):
            sections["training"]["precision"] = "bf16"

    def open_task(self, manifest: Manifest, objects: Given) -> _Task:
        llm, data = manifest.llm, manifest.data
        assert llm is not None and data is not None
        train, held = rows.load_rows(data, llm, objects.data, manifest.environment.path)
        reward, needs_answer = self._reward(manifest, objects, train.columns)
        rows.canonical(train, self.name, llm, needs_answer, chat=False)  # before a slow import
        tokenizer, chat, context = about_model(manifest)
        most = manifest.training.eval_steps
        train = rows.canonical(train, self.name, llm, needs_answer, chat)
        if held is None:
            train, held = rows.split(train, data.holdout, most)
        else:
            held = rows.canonical(held, self.name, llm, needs_answer, chat)
        most = most or (len(held) if data.holdout or data.eval_source else rows.MOST_HELD_OUT)
        gym = self._gym(
            (train, held.only(range(min(most, len(held)))), tokenizer),
            reward,
            data_batch_size_per_gpu=-(-(llm.prompts or 1) // join().size),
            max_context_length=context if llm.skip_long else None,
            eval_batch_size=_EVAL_BATCH,
        )
        room = (manifest.algorithm.settings.get("min_output_tokens") or 1) * (reward is not None)
        gym._refuse_long(context, room, "Shorten it, or leave out such rows with --skip-long.")
        return _Task(llm, tokenizer, functools.partial(self._lessons, gym))

    def population(self, manifest: Manifest, cls: Any, task: _Task, **arguments: Any) -> list[Any]:
        llm, tokenizer = task.llm, task.tokenizer
        pad = "eos" if tokenizer.eos_token_id is not None else "pad"
        dtype = "bfloat16" if arguments.pop("precision") == "bf16" else "float32"
        del arguments["backend"]
        arguments |= {
            "pad_token_id": getattr(tokenizer, f"{pad}_token_id"),
            "pad_token": getattr(tokenizer, f"{pad}_token"),
            "model_name": llm.model,
            "model_config": {"dtype": dtype} | llm.model_kwargs | _trust(llm),
            "lora_config": manifest.network,
            "seed": manifest.training.seed,
        }
        if llm.adapter is not None:
            from agilerl.llm._folders import adapter_in, read_adapter

            arguments["lora_config"], weights = read_adapter(adapter_in(llm.adapter))
        first = cls(**arguments)
        if llm.adapter is not None:
            first._start_from(weights)
        return [first, *map(first.clone, range(1, manifest.training.pop_size))]

    def trainer(self, manifest: Manifest, task: _Task, device: str) -> Any:
        from agilerl.training._llm_trainer import LLMTrainer

        lessons = task.lessons()
        if hasattr(lessons, "env"):
            lessons.env.seed = manifest.training.seed
        return LLMTrainer([lessons])

    def _reward(self, manifest: Manifest, objects: Given, columns: list[str]) -> tuple[Any, bool]:
        return None, False

    def _gym(self, data: tuple[Any, ...], reward: Any, **options: Any) -> Any:
        raise NotImplementedError

    def _lessons(self, gym: Any) -> Any:
        from agilerl.training._lessons import Answers

        return Answers(gym, None, by_accuracy=True)


class FromAnswers(FineTuning):
    name = "LLM supervised"
    _UNUSED = (*FineTuning._UNUSED, "chosen_column", "rejected_column")

    def _gym(self, data: tuple[Any, ...], reward: Any, **options: Any) -> Any:
        from agilerl.llm_envs import SFTGym

        return SFTGym(*data, **options)


class FromPreferences(FineTuning):
    name = "LLM preference"
    _UNUSED = (*FineTuning._UNUSED, "answer_column")

    def _gym(self, data: tuple[Any, ...], reward: Any, **options: Any) -> Any:
        from agilerl.llm_envs import PreferenceGym

        return PreferenceGym(*data, **options)


class FromRewards(FineTuning):
    """On data with a reward function, or in a text environment."""

    name = "LLM reward"
    keys = (*FineTuning.keys, "environment")
    _UNUSED = ("chosen_column", "rejected_column")

    def refuse_unused_keys(self, asked: Sections, preset: Preset) -> None:
        super().refuse_unused_keys(asked, preset)
        if asked.get("data"):
            keys = [
                "llm.max_turns",
                *(f"environment.{k}" for k in ("name", "entrypoint", "config", "wrappers")),
            ]
        else:
            keys = [f"llm.{key}" for key in OF_DATA]
        if unused := [
            key for key in given(asked, keys) if asked[key.split(".")[0]][key.split(".")[1]]
        ]:
            raise SettingError(
                f"{preset.class_name} learns from data and a reward, or else in a text "
                f"environment. With {'data' if asked.get('data') else 'that'}, remove "
                f"{', '.join(unused)}."
            )
        if asked.get("data") and not given(asked, ["llm.reward"]):
            raise SettingError(
                f"{preset.class_name} needs a reward: give --reward module:function, or reward=."
            )

    def open_task(self, manifest: Manifest, objects: Given) -> _Task:
        if manifest.data is not None:
            return super().open_task(manifest, objects)
        llm, spec = manifest.llm, manifest.environment
        assert llm is not None
        make, arguments, wrappers = recipe_parts(spec, objects, _function, "agilerl.llm_envs")
        tokenizer, chat, _ = about_model(manifest)

        from agilerl.llm_envs._multiturn import TokenObservationWrapper
        from agilerl.training._lessons import Games

        def make_env() -> Any:
            env = functools.reduce(lambda env, wrap: wrap(env), wrappers, make(**arguments))
            turns = llm.max_turns or getattr(env, "max_turns", _MAX_TURNS)
            return TokenObservationWrapper(env, tokenizer, turns, None, chat, system=llm.system)

        (trial := make_env()).reset(seed=0)
        trial.close()
        episodes = manifest.training.eval_steps or _EVAL_EPISODES
        games = functools.partial(Games, make_env, llm.prompts or 1, episodes)
        return _Task(llm, tokenizer, games)

    def _reward(self, manifest: Manifest, objects: Given, columns: list[str]) -> tuple[Any, bool]:
        assert manifest.llm is not None
        reward = objects.reward or manifest.llm.reward
        if isinstance(reward, str):
            reward = _function(reward, manifest.environment.path)
        return rows.reward_by_row(reward, columns)  # type: ignore[arg-type]

    def _gym(self, data: tuple[Any, ...], reward: Any, **options: Any) -> Any:
        from agilerl.llm_envs._reasoning import ReasoningGym, RowReward

        train, test, tokenizer = data
        return ReasoningGym(train, test, tokenizer, RowReward(reward), None, **options)

    def _lessons(self, gym: Any) -> Any:
        from agilerl.training._lessons import Questions

        return Questions(gym, None)


def _on_a_gpu(device: str) -> bool:
    if device != "auto":
        return device != "cpu"
    import torch

    return torch.cuda.is_available()


def _trust(llm: LLM) -> dict[str, Any]:
    return {"trust_remote_code": True} if llm.trust_remote_code else {}


def about_model(manifest: Manifest) -> tuple[Any, bool, int | None]:
    """Its tokenizer, whether prompts go through the chat template, and the context's length."""
    from agilerl.llm._pretrained import from_pretrained

    llm = manifest.llm
    assert llm is not None
    options = {k: v for k, v in llm.model_kwargs.items() if k in ("revision", "subfolder")}
    config = from_pretrained("AutoConfig", llm.model, **options | _trust(llm)).get_text_config()
    tokenizer = from_pretrained("AutoTokenizer", llm.model, **options | _trust(llm))
    chat = bool(tokenizer.chat_template) if llm.chat_template is None else llm.chat_template
    if (chat or llm.system is not None) and not (chat and tokenizer.chat_template):
        raise SettingError(
            f"{'A system message' if llm.system else 'chat_template'} needs a chat template, "
            f"which {'is switched off' if tokenizer.chat_template else 'this tokenizer lacks'}."
        )
    limits = (
        manifest.algorithm.settings.get("max_model_len"),
        getattr(config, "max_position_embeddings", None),
    )
    return tokenizer, chat, min((n for n in limits if type(n) is int and n > 0), default=None)


def _function(name: str, path: str | None) -> Any:
    if not is_function(name) or ".py:" in name:
        raise SettingError(
            f"A reward or a text environment is named as module:callable, and {name!r} is not. "
            "For `score` in rewards.py, write rewards:score."
        )
    return _load(name, path)
