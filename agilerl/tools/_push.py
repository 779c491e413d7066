"""`agilerl.push`: a run's best agent on the Hugging Face Hub, with a model card."""

import html
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agilerl import __version__
from agilerl.errors import CheckpointError, SettingError
from agilerl.runs._folder import BEST, BEST_ADAPTERS, MANIFEST, _write_manifest
from agilerl.runs._view import RunView
from agilerl.runs.winner import WINNER
from agilerl.storage import _hub
from agilerl.tools._evaluate import Evaluation, evaluate
from agilerl.training._manifest import Manifest
from agilerl.training._manifest_file import read_manifest

_VIDEO = "replay.mp4"  # the name that the Hub shows as a preview


def push(
    run_dir: str | os.PathLike[str], repo: str | None = None, *, private: bool = False, **task: Any
) -> dict[str, Any]:
    """Upload the best agent, the manifest, a video and a card. Returns the `url`, and the `files`.

    Args:
        run_dir: The run's folder.
        repo: owner/name, or only an owner. By default, the owner is whoever is logged in, and the
            name is made of the task, the algorithm and the seed.
        private: For a repository that does not exist yet.
        **task: As for `evaluate`, which gives the card its score.
    """
    run = RunView(run_dir)
    if not (saved := [run.file(name) for name in (BEST, BEST_ADAPTERS) if run.file(name).exists()]):
        raise CheckpointError(f"{run.path} has no agent yet: no generation has finished.")
    repo = repo and repo.removeprefix(_hub.PREFIX)
    owner, _, name = (repo or "").partition("/")
    repo = _hub.repository(f"{check_login(owner or None)}/{name or _name_for(run)}")
    with tempfile.TemporaryDirectory() as aside:
        folder = Path(aside)
        (shutil.copytree if saved[0].is_dir() else shutil.copyfile)(
            saved[0], folder / saved[0].name
        )
        score = _score(run, folder / _VIDEO, task)
        if run.manifest:
            sections = Manifest.parse(read_manifest(run.file(MANIFEST))).model_dump()
            _write_manifest(folder, _portable(sections))
        if run.file(WINNER).exists():
            shutil.copyfile(run.file(WINNER), folder / WINNER)
        with _hub.client(f"{repo} could not be uploaded") as hub:
            (folder / "README.md").write_text(_card(hub, run, repo, score), "utf-8")
            url = hub.create_repo(repo, private=private, exist_ok=True)
            hub.upload_folder(
                repo_id=repo, folder_path=folder, commit_message=f"Add {run.algorithm}"
            )
        files = sorted(
            str(p.relative_to(folder).as_posix()) for p in folder.rglob("*") if p.is_file()
        )
    return {"repo": repo, "url": str(url), "files": files, "score": score.mean}


def check_login(owner: str | None) -> str:
    """The owner to upload under. It is asked before training too, so as not to fail only after."""
    _hub.repository(f"{owner or 'owner'}/name")
    with _hub.client("The Hub did not say who is logged in") as hub:
        if hub.get_token() is None:
            raise SettingError("An upload needs a login: run `hf auth login`, or set HF_TOKEN.")
        return owner or hub.whoami()["name"]


def _name_for(run: RunView) -> str:
    parts = run.task, run.setting("training.exp_name") or run.algorithm
    name = "-".join(re.sub(r"[\W_]+", "-", part, flags=re.ASCII).strip("-")[-36:] for part in parts)
    seed = run.setting("training.seed")
    return re.sub("-+", "-", f"{name}{f'-seed{seed}' * (seed is not None)}").strip("-") or "agent"


def _score(run: RunView, video: Path, task: dict[str, Any]) -> Evaluation:
    """With a new video if the task can give one."""
    try:
        return evaluate(run.path, video=video, **task)
    except (SettingError, ImportError):
        return evaluate(run.path, **task)


def _portable(value: Any) -> Any:
    """Without this machine's folders, or the names of its trackers."""
    if isinstance(value, dict):
        return {k: _portable(own) for k, own in value.items() if k not in ("path", "tracking")}
    if isinstance(value, list):
        return list(map(_portable, value))
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def _card(hub: Any, run: RunView, repo: str, score: Evaluation) -> str:
    model = _portable(run.setting("llm.model"))
    result = hub.EvalResult(
        task_type="reinforcement-learning",
        dataset_type=run.task or "unknown",
        dataset_name=run.task or "unknown",
        metric_type="mean_reward",
        metric_value=round(score.mean, 4),
    )
    header = hub.ModelCardData(
        library_name="agilerl",
        model_name=repo.partition("/")[2],
        base_model=model if model and "/" in model else None,
        tags=["reinforcement-learning", "deep-reinforcement-learning", run.algorithm or "agilerl"],
        eval_results=[result],
    )
    return f"---\n{header.to_yaml()}\n---\n\n" + "\n\n".join(_prose(run, repo, score)) + "\n"


def _prose(run: RunView, repo: str, score: Evaluation) -> Iterator[str]:
    yield f"# {_text(run.algorithm)} on {_text(run.task)}"
    steps = sum(record.steps for record in run.last(1))
    yield f"The best agent of a run of {steps:,} steps per member, with agilerl {__version__}."
    interval = "" if score.low is None else f" (95% interval {score.low:.4g} to {score.high:.4g})"
    count = f"{len(score.returns):,} {score.unit}s"
    yield f"**Score: {score.mean:.6g}**{interval}, the mean of {count}."
    if score.video:
        yield f'<video src="https://huggingface.co/{repo}/resolve/main/{_VIDEO}" controls></video>'
    yield f'```python\nimport agilerl\n\nagent = agilerl.load("{_hub.PREFIX}{repo}")\n```'
    if run.manifest:
        yield "To train it again, read its manifest, which imports any code that it names, and run:"
        download = f"hf download {repo} {MANIFEST} --local-dir ."
        yield f"```sh\n{download}\nagilerl train {MANIFEST}\n```"


def _text(text: str) -> str:
    """So that it is neither HTML nor Markdown."""
    return re.sub(r"([\\`*_\[\]!~$|])", r"\\\1", html.escape(" ".join(text.split()), quote=False))
