"""Generated sections of the docs: the text between `<!-- NAME -->` and `<!-- /NAME -->`."""

from collections.abc import Iterable, Sequence
from pathlib import Path


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(map(markdown_row, [header, ["---"] * len(header), *rows]))


def markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def read_section(page: Path, name: str) -> str:
    return _split(page, name)[1].strip()


def write_section(page: Path, name: str, text: str) -> None:
    before, _, after = _split(page, name)
    page.write_text(f"{before}\n{text}\n{after}")


def _split(page: Path, name: str) -> tuple[str, str, str]:
    before, start, rest = page.read_text().partition(f"<!-- {name} -->")
    section, end, after = rest.partition(f"<!-- /{name} -->")
    if not end:
        raise ValueError(f"{page} needs the lines <!-- {name} --> and <!-- /{name} -->.")
    return before + start, section, end + after
