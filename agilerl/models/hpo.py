"""Selection and mutation."""

from typing import Any, Literal

from pydantic import Field, model_validator

from agilerl.errors import SettingError
from agilerl.models._spec import Spec

__all__ = ["MutationProbabilities", "MutationSpec", "RLHyperparameter", "TournamentSelectionSpec"]


class MutationProbabilities(Spec):
    no_mut: float = 0.4
    arch_mut: float = 0.2
    new_layer: float = 0.2
    params_mut: float = 0.2
    act_mut: float = 0.0
    rl_hp_mut: float = 0.2


class RLHyperparameter(Spec):
    min: float
    max: float
    grow_factor: float = 1.2
    shrink_factor: float = 0.8


class MutationSpec(Spec):
    probabilities: MutationProbabilities = MutationProbabilities()
    rl_hp_selection: dict[str, RLHyperparameter] = Field(default_factory=dict)
    mutation_sd: float = 0.1
    rand_seed: int | None = 42


class TournamentSelectionSpec(Spec):
    strategy: Literal["tournament"] = "tournament"
    tournament_size: int = 2
    elitism: bool = True

    @model_validator(mode="before")
    @classmethod
    def _refuse_multi_frequency(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("strategy") == "multi_frequency":
            raise SettingError(
                "Multi-frequency selection is not in this version. Use `strategy: tournament`."
            )
        return given
