"""An agent's episode as an MP4 file, and such files in the course of a run."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from agilerl.errors import AgileRLError, SettingError, require
from agilerl.runs._folder import STATE, VIDEOS
from agilerl.runs.records import GenerationRecord
from agilerl.storage._atomic import write_atomically
from agilerl.training._episodes import play_episodes
from agilerl.training._families import family_for
from agilerl.training._manifest import Manifest
from agilerl.vector._recipe import Recipe

#: An episode is cut here.
MOST_FRAMES = 5_000
_ADVICE = "It needs to take render_mode='rgb_array', and its render() to return an image."


def filmable(manifest: Manifest, task: Any) -> Recipe:
    """A recipe for the task whose environments render images, as has been tried."""
    family = family_for(manifest)
    if (recipe := family.recipe(task)) is None:
        raise SettingError("A video needs an environment that renders, and this task is none.")
    if recipe.backend == "envpool":
        raise SettingError("EnvPool's environments give no video. Use the gymnasium back end.")
    require("imageio_ffmpeg", "video")
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame complains of having no screen
    try:
        env = (own := replace(recipe, kwargs={**recipe.kwargs, "render_mode": "rgb_array"})).make()
    except (TypeError, SettingError):  # it may render without being asked to
        env = (own := recipe).make()
    try:
        with contextlib.closing(env):
            env.reset(seed=0)
            _image(env.render())
    except AgileRLError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".rstrip(": .")
        raise SettingError(f"The environment cannot render ({cause}). {_ADVICE}") from error
    return own


def film(agent: Any, recipe: Recipe, path: Path, seed: int, state: Path | None = None) -> None:
    """One episode in a `filmable` recipe's environment."""

    def write(partial: Path) -> None:
        with _encoder(partial) as add:
            filmed = replace(recipe, wrappers=[*recipe.wrappers, lambda env: _filmed(env, add)])
            play_episodes(agent, filmed, 1, seed, MOST_FRAMES, state)

    write_atomically(path, write)


@dataclass
class Camera:
    """Films the best agent so far after generations 1, 8, 27, 64 and so on, and the winner.

    A video that fails does not stop the run.
    """

    recipe: Recipe
    run_dir: Path
    seed: int

    def generation(self, record: GenerationRecord, best: Callable[[], Any]) -> None:
        if round(record.generation ** (1 / 3)) ** 3 == record.generation:
            self.take(best(), f"generation_{record.generation:06}")

    def take(self, agent: Any, name: str) -> None:
        path = self.run_dir / VIDEOS / f"{name}.mp4"
        try:
            film(agent, self.recipe, path, self.seed, self.run_dir / STATE)
        except Exception as error:
            warnings.warn(f"{path} could not be made: {error}", stacklevel=2)


def _filmed(env: Any, add: Callable[[np.ndarray, float], None]) -> Any:
    """Its own `step` is replaced, which suits Gymnasium's and both of PettingZoo's kinds."""
    step, rate = env.step, getattr(env, "metadata", {}).get("render_fps") or 30

    def step_and_film(action: Any) -> Any:
        result = step(action)
        add(_image(env.render()), rate)
        return result

    env.step = step_and_film
    return env


def _image(frame: Any) -> np.ndarray:
    image = np.asarray(frame)
    if image.ndim != 3 or image.shape[2] not in (3, 4) or image.dtype.kind not in "iu":
        found = "None" if frame is None else f"{image.dtype} of shape {image.shape}"
        raise SettingError(f"The environment renders {found}, so there is no video. {_ADVICE}")
    return np.ascontiguousarray(image[..., :3], np.uint8)


@contextlib.contextmanager
def _encoder(path: Path) -> Iterator[Callable[[np.ndarray, float], None]]:
    """H.264, which browsers play. It needs even sides."""
    ffmpeg, writer = require("imageio_ffmpeg", "video"), None
    options = ["-f", "mp4", "-preset", "veryfast", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]

    def add(image: np.ndarray, rate: float) -> None:
        nonlocal writer
        if writer is None:
            size = image.shape[1], image.shape[0]
            writer = ffmpeg.write_frames(
                str(path), size, fps=rate, macro_block_size=1, output_params=options
            )
            writer.send(None)
        writer.send(image)

    try:
        yield add
    finally:
        if writer is not None:
            writer.close()
