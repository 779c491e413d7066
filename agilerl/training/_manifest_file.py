"""Read a manifest's YAML as people save it, and refuse what is ambiguous or unbounded."""

import codecs
import os
import re
from decimal import Decimal
from typing import Any, ClassVar

import yaml

from agilerl.errors import SettingError

__all__: list[str] = []

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 10_000

_TAG = "tag:yaml.org,2002:"
_DIGITS = r"[0-9][0-9_]*"
# YAML 1.1 reads 1e-3 as text, 010 as eight and 1:30 as ninety. Here a number is what it looks like.
_SCALARS = {
    "null": r"~|[Nn]ull|NULL|",
    "bool": r"[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF",
    "merge": r"<<",
    "int": rf"[-+]?{_DIGITS}([eE]\+?[0-9]{{1,2}})?",
    "float": rf"[-+]?({_DIGITS}(\.[0-9_]*)?|\.{_DIGITS})([eE][-+]?[0-9]+)?|[-+]?\.inf|\.nan",
}
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_manifest(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The sections in a manifest file, not yet validated."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        inside = os.path.join(path, "manifest.yaml")
        advice = f" Did you mean {inside}?" * os.path.isfile(inside)
        raise SettingError(f"Cannot read the manifest {path}: {error.strerror}.{advice}") from error
    if len(data) > MAX_BYTES:
        raise SettingError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a manifest.")
    sections = parse_yaml(_decode(data, path), source=str(path))
    if not isinstance(sections, dict):
        raise SettingError(
            f"{path} is not a manifest: it should hold sections such as "
            "`algorithm:` and `environment:`."
        )
    return sections


def parse_yaml(text: str, source: str) -> Any:
    """One YAML value. `source` says where the text came from, for errors."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise SettingError(f"{source}, line {line}: {problem}.") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SettingError(f"{source}, line {line}: a control character is not text.") from error


def _decode(data: bytes, path: str | os.PathLike[str]) -> str:
    encoding = next((name for bom, name in _ENCODINGS.items() if data.startswith(bom)), "utf-8-sig")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SettingError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    """Measures the document as it is composed, with each alias at the size it expands to."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + tag, re.compile(f"({form})$")) for tag, form in _SCALARS.items()]
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # values and levels within a node

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        too_deep = _refusal(f"nested more than {MAX_DEPTH} levels deep", event.start_mark)
        if self._depth >= MAX_DEPTH:
            raise too_deep
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if not isinstance(event, yaml.AliasEvent):
            self._extents[node] = self._measure(node)
        if node not in self._extents:
            raise _refusal("an alias refers to itself", event.start_mark)
        values, levels = self._extents[node]
        if self._depth + levels > MAX_DEPTH:
            raise too_deep
        if values > MAX_VALUES:
            raise _refusal(f"more than {MAX_VALUES:,} values, aliases included", event.start_mark)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag.removeprefix(_TAG) not in (*_SCALARS, "str", "seq", "map"):
            raise _refusal(f"the tag {node.tag} is not plain data", node.start_mark)
        try:
            return super().construct_object(node, deep)
        except (ArithmeticError, LookupError, ValueError) as error:
            raise _refusal(f"cannot read {node.value!r:.40}", node.start_mark) from error

    def _measure(self, node: yaml.Node) -> tuple[int, int]:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_duplicate_keys(node)
            children = [child for pair in node.value for child in pair]
        extents = [self._extents[child] for child in children]
        return 1 + sum(n for n, _ in extents), 1 + max((n for _, n in extents), default=0)


def _refuse_duplicate_keys(node: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _refusal("a key must be a name", key.start_mark)
        if key.value in lines:
            problem = f"duplicate key {key.value!r}, first set on line {lines[key.value]}"
            raise _refusal(problem, key.start_mark)
        lines[key.value] = key.start_mark.line + 1


def _construct_integer(loader: _Loader, node: yaml.Node) -> int:
    if not re.fullmatch(_SCALARS["int"], node.value):
        raise ValueError(node.value)
    return int(Decimal(node.value))


_Loader.add_constructor(_TAG + "int", _construct_integer)
