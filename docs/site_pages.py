"""MkDocs hooks: the pages of the site that are not in this folder, and the links to them."""

import json
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
#: The modules and functions whose signatures and docstrings make the API reference.
DOCUMENTED = """
    evolve resume replay load evaluate export push plot record Result Evaluation LocalTrainer
    algorithms hpo.schedulers hpo.space hpo.mutation.Mutations hpo.tournament.TournamentSelection
    components modules networks llm_envs self_play runs.records runs.status runs.winner errors
    utils.utils training.train_on_policy training.train_off_policy training.train_offline
    training.train_bandits training.train_llm training.train_multi_agent_on_policy
    training.train_multi_agent_off_policy
""".split()  # noqa: SIM905


def on_files(files, config):
    pages = {
        "index.md": re.sub(r"]\(docs/", "](", (ROOT / "README.md").read_text()),
        "signatures.md": "# API reference\n\n"
        + "".join(f"::: agilerl.{n}\n\n" for n in DOCUMENTED),
    }
    pages["index.md"] = pages["index.md"].replace("](LICENSE)", "](LICENSE.txt)")
    pages["LICENSE.txt"] = (ROOT / "LICENSE").read_text()
    for path in *ROOT.glob("tutorials/*.*"), *ROOT.glob("configs/*.*"):
        name = path.relative_to(ROOT).as_posix()
        pages[f"{name}.md" if path.suffix == ".py" else name] = _shown(path)
        if path.suffix == ".ipynb":
            pages[f"{name}.md"] = _notebook(path)
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    """A link out of `docs/` stays within the site. One to other code becomes its path."""
    markdown = re.sub(r"\[([^]]+)]\((?:\.\./)+((?:tests|benchmarking)/[^)]*)\)", _path, markdown)
    markdown = markdown.replace("](../README.md", "](index.md").replace("](../docs/", "](../")
    markdown = re.sub(r"]\(((?:\.\./)*)\.\./(tutorials/[\w.]+)\)", r"](\1\2.md)", markdown)
    return re.sub(r"]\(((?:\.\./)*)\.\./(configs/)", r"](\1\2", markdown)


def _path(link):
    text, path = link.groups()
    if not (ROOT / path).exists():
        return link[0]  # which MkDocs reports
    return text if path in text else f"{text} (`{path}`)"


def _shown(path):
    text = path.read_text()
    return f"# {path.name}\n\n```python\n{text}```\n" if path.suffix == ".py" else text


def _notebook(path):
    cells = [(c["cell_type"], "".join(c["source"])) for c in json.loads(path.read_text())["cells"]]
    parts = [text if kind == "markdown" else f"```python\n{text}\n```" for kind, text in cells]
    return "\n\n".join([*parts, f"[Download this notebook]({path.name})"])
