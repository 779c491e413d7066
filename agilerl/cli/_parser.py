"""Flags as CleanRL's users type them: with `-` or `_`, and `--no-x` to switch x off."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from agilerl.errors import SettingError, nearest_name
from agilerl.training._manifest import meant_key
from agilerl.training._manifest_file import parse_yaml
from agilerl.training._manifest_names import CONVERSIONS, flag_for

_TRUTHS = ["True"], ["true"], ["False"], ["false"]


class Parser(argparse.ArgumentParser):
    """Raises `SettingError` rather than exiting, and sets aside flags that it does not know."""

    def __init__(self, command: str, description: str, epilog: str) -> None:
        super().__init__(
            prog=f"agilerl {command}",
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    @property
    def flags(self) -> list[str]:
        return [flag for flag in self._option_string_actions if flag.startswith("--")]

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, others = self.parse_with_others(argv)
        if others:
            raise self.unknown_flag(next(iter(others)))
        return arguments

    def parse_with_others(self, argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
        """The known flags, and the others by their Python names, with YAML values."""
        known, others = [], {}
        words = list(argv)
        while words:
            word = words.pop(0)
            if word == "--":
                known += [word, *words]
                break
            if not word.startswith("--"):
                known.append(word)
                continue
            flag, has_value, text = word.partition("=")
            flag = flag.replace("_", "-")
            name = flag.removeprefix("--").replace("-", "_")
            if f"--no-{flag[2:]}" in self.flags and (has_value or words[:1] in _TRUTHS):
                truth = [text if has_value else words.pop(0)]
                if truth not in _TRUTHS:
                    self.error(f"{flag} is true or false, not {text!r}")
                known.append(flag if truth[0].lower() == "true" else f"--no-{flag[2:]}")
            elif flag in self.flags:
                known.append(flag + has_value + text)
            elif has_value:
                others[name] = _value(text, flag)
            elif flag.startswith("--no-"):
                others[name.removeprefix("no_")] = False
            elif words and not words[0].startswith("--"):
                others[name] = _value(words.pop(0), flag)
            else:
                others[name] = True
        arguments, stray = self.parse_known_args(known)
        if stray:
            wants_env = "--env-id" in self.flags and not stray[0].startswith("-")
            hint = f". For an environment, write --env-id {stray[0]}" if wants_env else ""
            self.error(f"unrecognized arguments: {' '.join(stray)}{hint}")
        return arguments, others

    def unknown_flag(self, name: str, settings: Sequence[str] = ()) -> SettingError:
        """The error for a flag. With the algorithm's `settings`, manifest keys are flags too."""
        valid = [*(flag[2:].replace("-", "_") for flag in self.flags), *settings]
        meant = flag_for(meant_key(name, settings) or "")
        if not (meant in valid or (settings and "." in meant)):
            meant = nearest_name(name, valid) or ""
        advice = f"Did you mean {as_flag(meant)!r}?" if meant else f"See `{self.prog} --help`."
        return SettingError(f"Unknown flag {as_flag(name)!r}. {CONVERSIONS.get(name, advice)}")

    def error(self, message: str) -> NoReturn:
        raise SettingError(f"{message}. See `{self.prog} --help`.")


def _value(text: str, flag: str) -> Any:
    return None if text == "None" else parse_yaml(text, source=flag)


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def number(text: str) -> Any:
    """A number as a manifest may write it, such as 1e5 or 100_000."""
    value = parse_yaml(text, source=repr(text))
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(text)
    return value


def keywords(text: str) -> dict[str, Any]:
    value = parse_yaml(text, source=repr(text))
    if not isinstance(value, dict) or not all(str(key).isidentifier() for key in value):
        raise argparse.ArgumentTypeError(
            f"expected keys and values, as in '{{size: 5, slippery: false}}', not {text!r}"
        )
    return value
