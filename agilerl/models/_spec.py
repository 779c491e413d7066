"""What every spec shares."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from agilerl.errors import SettingError, unknown_name


class Spec(BaseModel):
    model_config = ConfigDict(validate_assignment=True)

    #: Other names for its keys.
    _ALIASES: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        spelt: dict[str, Any] = {}
        for key, value in given.items():
            name = cls._ALIASES.get(key, key)
            if name not in cls.model_fields:
                raise unknown_name("key", key, cls.model_fields)
            if name in spelt:
                raise SettingError(f"{name!r} is given under two names. Give only one.")
            spelt[name] = value
        return spelt
