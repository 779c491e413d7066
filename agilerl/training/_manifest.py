"""The manifest: every setting of a run, validated. `docs/command.md` describes each key.

The call, the flags and the YAML are three spellings of it. Tunable defaults live in `presets/`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from agilerl.errors import SettingError, nearest_name, unknown_name
from agilerl.hpo import space as ranges
from agilerl.training._manifest_names import CONVERSIONS, SCHEDULER_OPTIONS, SPELLINGS
from agilerl.training.presets import PRESETS

__all__: list[str] = []

UNNAMED = "no environment is named. Give one with `--env-id`, `env=` or `name:`"
SCHEDULER_NAMES = ("tournament", "funnel", "pbt", "mf-pbt", "pb2", "halving", "random", "replay")


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {value}")
    return value


Integer = Annotated[int, BeforeValidator(_not_a_switch)]
Number = Annotated[float, BeforeValidator(_not_a_switch), Field(allow_inf_nan=False)]
_Count = Annotated[Integer, Field(gt=0)]
_Whole = Annotated[Integer, Field(ge=0)]
_Seed = Annotated[Integer, Field(ge=0, lt=2**32)]
_Weight = Annotated[Number, Field(ge=0)]
_Positive = Annotated[Number, Field(gt=0)]
_Share = Annotated[Number, Field(ge=0, le=1)]
_Column = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
_Columns = Annotated[list[_Column], BeforeValidator(lambda x: x if type(x) is list else [x])]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown_key(key, cls)
        return given


class Algorithm(BaseModel):
    """A name, and constructor arguments that are checked against the class when it is built."""

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    name: str

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)


class Wrapper(_Section):
    name: str
    config: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, given: Any) -> Any:
        match given:
            case str():
                return {"name": given}
            case [name, config]:
                return {"name": name, "config": config}
        return given


class Environment(_Section):
    name: str | None = None
    entrypoint: str | None = None
    path: str | None = None
    config: dict[str, JsonValue] = {}
    wrappers: list[Wrapper] = []
    num_envs: _Count
    workers: _Whole | None = None
    backend: Literal["gymnasium", "envpool"] = "gymnasium"
    unrecorded: list[Literal["env", "env_kwargs", "wrappers"]] = []
    """The arguments of `evolve` that were Python objects which a manifest cannot hold."""


class Data(_Section):
    source: str
    """A file, a data set's id, or module:callable."""
    unrecorded: bool = False
    """Whether `evolve` was given a Python object, which a manifest cannot hold."""
    label: _Column | None = None
    """Of a bandit's table, as are the keys below. `BanditEnv.from_csv` describes them."""
    ignore: _Columns | None = None
    text: _Columns | None = None
    decimal: Literal[".", ","] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_line: _Whole | None = None
    holdout: Annotated[Number, Field(ge=0, lt=1)] | None = None
    eval_source: str | None = None
    """A language model's held-out rows. The keys below choose among a `datasets` name's."""
    subset: str | None = None
    split: str | None = None


class LLM(_Section):
    """The model to fine-tune, and how it is prompted. `docs/llm.md` describes each key."""

    model: str
    model_kwargs: dict[str, JsonValue] = {}
    trust_remote_code: bool = False
    adapter: str | None = None
    reward: str | None = None
    unrecorded: bool = False
    """Whether the reward is a Python object, which a manifest cannot hold."""
    system: str | None = None
    chat_template: bool | None = None
    prompts: _Count | None = None
    max_turns: _Count | None = None
    skip_long: bool | None = None
    prompt_column: _Column | None = None
    answer_column: _Column | None = None
    chosen_column: _Column | None = None
    rejected_column: _Column | None = None

    @field_validator("model_kwargs")
    @classmethod
    def _has_no_token(cls, given: dict[str, Any]) -> dict[str, Any]:
        if any(isinstance(given.get(key), str) for key in ("token", "use_auth_token")):
            raise ValueError("a token would be written to the run folder. Set HF_TOKEN instead")
        return given


class Tasks(_Section):
    """What a coding agent learns from. `docs/coding.md` describes each key."""

    source: str
    eval_source: str | None = None
    holdout: Annotated[Number, Field(gt=0, lt=1)] | None = None
    harness: str = "shell"
    mounts: Annotated[list[str], BeforeValidator(lambda x: x if type(x) is list else [x])] = []
    tool_parser: str | None = None
    sandbox: str = "bubblewrap"
    sandbox_options: dict[str, JsonValue] = {}
    rootfs: str | None = None
    timeout: _Positive = 600
    memory_mb: _Count = 2_048
    storage_mb: _Count = 1_024
    output_mb: _Positive = 10
    processes: _Count = 256
    concurrency: Annotated[_Count, Field(le=4_096)] = 32
    staleness: _Whole = 0
    retries: _Whole = 2
    screen: _Whole = 0
    screen_min: _Share = 0.01
    screen_max: _Share = 0.99
    warm_start: str | None = None
    warm_tasks: _Count | None = None
    warm_epochs: _Count = 1
    warm_lr: _Positive = 3e-4

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.holdout and self.eval_source:
            raise ValueError("holdout and eval_source both say what is held out. Give only one")
        if self.screen == 1 and self.screen_min > 0 and self.screen_max < 1:
            raise ValueError("one try gives a solve rate of 0 or 1, so screen must be at least 2")
        if self.screen_min > self.screen_max:
            raise ValueError("screen_min is above screen_max")
        return self


class SelfPlay(_Section):
    """`SelfPlayEnv` describes these, and has the same defaults."""

    flatten: bool | None = None
    """With None, a board is flattened unless `network` asks for an encoder of images."""
    pool_size: _Count = 8
    latest: _Share = 0.25
    opponent_epsilon: _Share = 0.1
    opening_moves: _Whole = 4
    max_references: Annotated[Integer, Field(ge=2)] = 6
    rating_games: Annotated[Integer, Field(ge=2)] = 120


class Replay(_Section):
    max_size: _Count
    alpha: _Weight | None = None
    """With a number, rows are drawn by their priority to this power."""


class Selection(_Section):
    strategy: Literal["tournament"] = "tournament"
    tournament_size: _Count
    elitism: bool
    eval_loop: _Count = 1


class MultiFrequency(_Section):
    """The arguments of `MultiFrequencySelection`."""

    strategy: Literal["multi_frequency"]
    n_subpopulations: _Count = 2
    evolution_frequency_ratios: list[_Count] | None = None
    n_winners: _Count | None = None
    n_survivors: _Whole | None = None
    n_open_for_migration: _Count | None = None
    n_losers: _Count | None = None


class Dimension(_Section):
    """One range of a search space. `hpo.space` describes the keys."""

    min: Number | None = None
    max: Number | None = None
    scale: Literal["linear", "log", "horizon"] | None = None
    integer: bool = False
    choices: list[bool | int | float | str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_no_list(cls, given: Any) -> Any:
        if isinstance(given, list):
            raise ValueError("a list could be either. Write {min: A, max: B} or {choices: [...]}")
        return given

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        self.build()
        return self

    def build(self) -> ranges.Range | ranges.Choice:
        if self.choices is None and self.min is not None and self.max is not None:
            return ranges.Range(self.min, self.max, self.scale, self.integer)
        if self.choices is None or self.model_dump(exclude_defaults=True).keys() != {"choices"}:
            raise SettingError("A range has a min and a max, or else only choices.")
        return ranges.Choice(tuple(self.choices))


class Search(_Section):
    """`docs/search.md` describes each key."""

    scheduler: str | None = None
    """With None, `selection_strategy` decides."""
    options: dict[str, JsonValue] = {}
    space: dict[str, Dimension] | None = None
    fitness: str | None = None
    size_penalty: _Weight = 0
    race: _Weight = 0
    confirm: Annotated[_Whole, Field(le=100_000)] = 0
    unrecorded: list[Literal["scheduler", "fitness"]] = []
    """The arguments of `evolve` that were Python objects which a manifest cannot hold."""

    @model_validator(mode="after")
    def _has_an_interval(self) -> Self:
        if self.confirm == 1:
            raise ValueError("confirm is 0 for none, or at least 2 episodes")
        return self

    @property
    def is_classic(self) -> bool:
        return self.scheduler in (None, "tournament")


class Probabilities(_Section):
    no_mut: _Weight
    arch_mut: _Weight
    new_layer: _Share
    params_mut: _Weight
    act_mut: _Weight
    rl_hp_mut: _Weight

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        if not any(self.model_dump(exclude={"new_layer"}).values()):
            raise ValueError("all are zero. For no mutation, set no_mut to 1")
        return self


class Range(_Section):
    min: Number
    max: Number
    shrink_factor: Annotated[Number, Field(gt=0, le=1)] = 0.8
    grow_factor: Annotated[Number, Field(ge=1)] = 1.2

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"the range is empty, as min {self.min:g} is above max {self.max:g}")
        return self


class Mutation(_Section):
    probabilities: Probabilities
    rl_hp_selection: dict[str, Range] = {}
    mutation_sd: _Weight
    activation_selection: list[str] | None = None
    mutate_elite: bool = True
    rand_seed: _Seed | None = None


class Training(_Section):
    max_steps: _Count
    evo_steps: _Count
    pop_size: _Count
    preset: str | None = None
    independent: bool = False
    """The members are separate runs: no selection, no mutation, and a replay buffer each."""
    exp_name: str | None = None
    torch_deterministic: bool = False
    target_score: Number | None = None
    seed: _Seed | None = None
    device: str = "cpu"
    backend: Literal["auto", "fused", "eager", "graphs", "modules"] = "auto"
    precision: Literal["float32", "tf32", "bf16"] = "float32"
    checkpoint: str | None = None
    save_model: bool = False
    eval_steps: _Count | None = None
    eval_loop: _Count = 1
    eval_envs: _Count | None = None
    sum_scores: bool | None = None
    learning_delay: _Whole | None = None
    random_steps: _Whole | None = None
    exploration_fraction: _Share | None = None
    eps_start: _Share | None = None
    eps_end: _Share | None = None
    eps_decay: _Share | None = None

    @model_validator(mode="after")
    def _epsilon_falls(self) -> Self:
        if self.eps_start is not None and self.eps_end and self.eps_end > self.eps_start:
            raise ValueError(f"eps_end {self.eps_end:g} is above eps_start {self.eps_start:g}")
        return self


class Tracking(_Section):
    wandb: bool = False
    tensorboard: bool = False
    capture_video: bool = False
    project: str = "AgileRL"
    entity: str | None = None


class Manifest(_Section):
    algorithm: Algorithm
    environment: Environment
    data: Data | None = None
    llm: LLM | None = None
    tasks: Tasks | None = None
    self_play: SelfPlay | None = None
    network: dict[str, JsonValue] = {}
    replay_buffer: Replay | None = None
    search: Search = Search()
    selection_strategy: Selection | MultiFrequency | None = None
    mutation: Mutation | None = None
    training: Training
    tracking: Tracking = Tracking()

    @field_validator("selection_strategy", mode="before")
    @classmethod
    def _by_strategy(cls, given: Any) -> Any:
        is_multi = isinstance(given, Mapping) and given.get("strategy") == "multi_frequency"
        kind = MultiFrequency if is_multi else Selection
        return None if given is None else kind.model_validate(given)

    @property
    def unrecorded(self) -> list[str]:
        """The arguments that a resume must be given again."""
        sections = {"data": self.data, "reward": self.llm}
        others = [name for name, section in sections.items() if section and section.unrecorded]
        return [*self.environment.unrecorded, *others, *self.search.unrecorded]

    @property
    def private_replay(self) -> bool:
        return self.training.independent or self.search.scheduler == "random"

    @model_validator(mode="after")
    def _has_a_task(self) -> Self:
        if not (self.environment.name or self.environment.entrypoint or self.data or self.tasks):
            raise ValueError(UNNAMED)
        return self

    @classmethod
    def parse(cls, sections: Mapping[str, Any]) -> Self:
        """Validate complete sections, as a run folder holds them. No preset is consulted."""
        try:
            return cls.model_validate(sections)
        except pydantic.ValidationError as error:
            raise explain(error) from None


def explain(error: pydantic.ValidationError, *within: str) -> SettingError:
    """Pydantic's report as one line for each bad value, led by that value's key."""
    lines = []
    for problem in error.errors():
        key = ".".join(map(str, (*within, *problem["loc"]))) or "manifest"
        match problem["type"]:
            case "value_error":
                reason = str(problem["ctx"]["error"])
            case "missing":
                reason = "is required"
            case "literal_error":
                choices = re.findall(r"'(.*?)'", problem["ctx"]["expected"])
                reason = str(unknown_name("value", problem["input"], choices))
            case "model_type":
                reason = f"expected keys and values, not {problem['input']!r:.80}"
            case "invalid-json-value":
                reason = f"a manifest holds only plain data, not {problem['input']!r:.80}"
            case _:
                reason = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.80}"
        lines.append(f"{key}: {reason}" + ("" if reason.endswith((".", "?")) else "."))
    return SettingError("\n".join(lines))


def keys_by_name(settings: Iterable[str]) -> dict[str, str]:
    """The dotted key for each name, in any spelling. `settings` are the algorithm's."""
    keys = {name: f"search.options.{name}" for name in SCHEDULER_OPTIONS}
    keys |= {
        name: f"{section}.{name}"
        for section, field in Manifest.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        for name in getattr(kind, "model_fields", ())
        if name != "name"
    }
    keys |= {name: f"algorithm.{name}" for name in settings if name != "name"}
    return keys | {name: key for key, names in SPELLINGS.items() for name in names if name}


def meant_key(name: str, settings: Iterable[str]) -> str | None:
    """The dotted key that `name` stands for, in any spelling or a misspelling of one."""
    keys = keys_by_name(settings)
    return keys.get(nearest_name(name, keys) or "")


def unknown_key(key: object, section: type[BaseModel]) -> SettingError:
    """The error for a key that `section` lacks: where it belongs, or what was probably meant."""
    if key in CONVERSIONS:
        return SettingError(f"Unknown key {key!r}. {CONVERSIONS[str(key)]}")
    settings = (name for preset in PRESETS for name in preset.sections()["algorithm"])
    meant = keys_by_name(settings).get(str(key))
    return misplaced(key, meant) if meant else unknown_name("key", key, section.model_fields)


def misplaced(name: object, key: str) -> SettingError:
    """The error for a `name` in a manifest that stands for the dotted `key`."""
    section, _, leaf = key.rpartition(".")
    if leaf == name:
        return SettingError(f"The key {name!r} belongs in the section {section!r}.")
    return SettingError(f"Unknown key {name!r}. Did you mean {key!r}?")
