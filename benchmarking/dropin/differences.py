"""Turn what the two libraries showed into the rows of the migration page's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # That module imports torch.
    from benchmarking.dropin.surface import Parameter, Surface

POSITIONAL = ("positional-only", "positional or keyword")


def signature_differences(classic: list[Parameter], ours: list[Parameter]) -> Iterator[str]:
    old, new = by_name(classic), by_name(ours)
    if lacking := [name for name in old if name not in new]:
        yield f"lacks {code(lacking)}"
    if added := [spelt(name, new[name]) for name in new if name not in old]:
        yield f"adds {code(added)}"
    for name in (name for name in old if name in new):
        if old[name]["default"] != new[name]["default"]:
            yield f"has `{spelt(name, new[name])}` for `{spelt(name, old[name])}`"
        if old[name]["kind"] != new[name]["kind"]:
            yield f"takes `{name}` as {new[name]['kind']}"
    old_order, new_order = ([n for n in p if p[n]["kind"] in POSITIONAL] for p in (old, new))
    if moved := [n for i, n in enumerate(old_order) if n in new_order and new_order.index(n) != i]:
        yield f"moves {code(moved)}"


def interface_rows(classic: Surface, ours: Surface) -> list[list[str]]:
    """Rows of where and what. Places that differ in the same way share a row."""
    places: dict[str, list[str]] = defaultdict(list)
    for path in sorted(set(classic["imports"]) - set(ours["imports"])):
        places["cannot be imported"].append(f"agilerl.{path}")

    owners_lacking: dict[str, list[str]] = defaultdict(list)
    for key, old in sorted(classic["members"].items()):
        owner, _, member = key.partition(".")
        if owner not in ours["members"]:
            continue
        if key not in ours["members"]:
            owners_lacking[member].append(owner)
        elif ((new := ours["members"][key]) is None) != (old is None):
            places["is an attribute" if new is None else "is a method"].append(key)
        elif text := "; ".join(signature_differences(old or [], new or [])):
            places[text].append(key)

    lacked_by: dict[str, list[str]] = defaultdict(list)
    for member, owners in sorted(owners_lacking.items()):
        lacked_by[code(owners)].append(member)
    rows = [[code(keys), text] for text, keys in places.items()]
    return sorted(rows + [[owners, f"has no {code(names)}"] for owners, names in lacked_by.items()])


def script_rows(script: str, classic: dict[str, str], ours: dict[str, str]) -> list[list[str]]:
    """Rows of script, observation, AgileRL's text and ours."""
    sides = classic, ours
    return [
        [f"`{script}`", label, *(f"`{side[label]}`" if label in side else "" for side in sides)]
        for label in classic | ours
        if classic.get(label) != ours.get(label)
    ]


def by_name(parameters: list[Parameter]) -> dict[str, Parameter]:
    """What `*args` and `**kwargs` are called makes no difference to a caller."""
    variadic = {"variadic positional": "*args", "variadic keyword": "**kwargs"}
    return {variadic.get(p["kind"], p["name"]): p for p in parameters}


def spelt(name: str, parameter: Parameter) -> str:
    return name if parameter["default"] is None else f"{name}={parameter['default']}"


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
