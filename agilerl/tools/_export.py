"""`agilerl.export`: a policy in a file that runs without this library."""

import contextlib
import copy
import json
import logging
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agilerl.errors import SettingError, require
from agilerl.runs._folder import absolute
from agilerl.storage._atomic import write_atomically
from agilerl.tools._source import Source, find_source

_SUFFIXES = (".onnx", ".pt2")
_LEAVE_POLICIES_ALONE = {
    *("TimeLimit", "RecordEpisodeStatistics", "ClipReward", "NormalizeReward", "TransformReward")
}


def export(
    source: Any, path: str | os.PathLike[str], *, masks: bool = False, sample: bool = False
) -> dict[str, Any]:
    """Write an agent's policy, with its preprocessing, and describe the file's inputs and outputs.

    Args:
        source: A run folder, a checkpoint, "hf://owner/name", or an agent.
        path: A new file: NAME.onnx, or NAME.pt2 for `torch.export`. For an LLM, a new folder, which
            gets the model with its adapter merged in, and the tokenizer.
        masks: The file also takes the legal actions.
        sample: A stochastic policy draws its actions, as in training, and not the likeliest.
    """
    if (path := absolute(path)).exists():
        raise SettingError(f"{path} exists, and is never overwritten. Choose another name.")
    found = find_source(source)
    if path.suffix == ".onnx":
        require("onnxscript", "onnx")

    from agilerl.algorithms.core._wrapping import unwrapped
    from agilerl.tools._policy import policy_of

    agent = found.load()
    if agent._SAVES_FOLDER:
        if masks or sample or path.suffix in _SUFFIXES:
            raise SettingError(
                "An LLM is exported as a folder that transformers loads. Give a name without "
                ".onnx or .pt2, and neither masks nor sample."
            )
        return _merged(agent, path)
    if path.suffix not in _SUFFIXES:
        raise SettingError(f"{path.name} must end in .onnx, or in .pt2 for torch.export.")
    if agent.torch_device.type != "cpu":
        raise SettingError("Export takes an agent on the CPU. Save this one, and give its path.")
    own, scale = agent.clone(), _wrappers_scale(found)
    return _write(
        policy_of(unwrapped(own), masks, sample, scale), getattr(own, "encoding", None), path
    )


def _wrappers_scale(found: Source) -> Any:
    """The mean and deviation of a run's NormalizeObservation, if the agent saw what that gave."""
    from agilerl.storage._archive import read_archive, reading

    manifest, scale = found.manifest(is_needed=False), None
    wrappers = manifest.environment.wrappers if manifest else []
    left = {re.split("[:.]", own.name)[-1]: own for own in wrappers}
    names = [name for name in left if name not in _LEAVE_POLICIES_ALONE]
    if names[-1:] == ["NormalizeObservation"] and found.state and found.state.exists():
        with reading(found.state):
            lane = read_archive(found.state, "run state")["trainer"]["pool"]["episodes"][0][0]
            *_, moments = (own["obs_rms"] for own in lane["normalisers"] if "obs_rms" in own)
        epsilon = left[names.pop()].config.get("epsilon", 1e-8)
        scale = moments["mean"], (moments["var"] + epsilon) ** 0.5
    if names:
        message = f"These wrappers are not in the file, so use them with it: {', '.join(names)}."
        warnings.warn(message, stacklevel=3)
    return scale


def _write(policy: Any, encoding: Any, path: Path) -> dict[str, Any]:
    import torch
    from torch.utils import _pytree as pytree

    example = tuple(policy.example.values())
    with torch.no_grad(), torch.random.fork_rng(devices=[]), _quietly():
        results = pytree.tree_leaves(policy(*example))  # which also fills caches with real tensors
        shapes: Any = torch.export.ShapesCollection()
        for tensor in pytree.tree_leaves(example):
            shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
        program = torch.export.export(policy, example, dynamic_shapes=shapes)
        inputs = {
            ".".join(str(getattr(key, "key", getattr(key, "idx", ""))) for key in keys): tensor
            for keys, tensor in pytree.tree_flatten_with_path(policy.example)[0]
        }
        facts = {
            "inputs": _described(inputs),
            "outputs": _described(dict(zip(policy.results, results, strict=True))),
        }
        if encoding:
            facts["table"] = _table(encoding)
        for node in program.graph.nodes:  # which would hold this machine's paths
            node.meta.pop("stack_trace", None)
        if path.suffix == ".onnx":
            model: Any = torch.onnx.export(
                program, input_names=list(inputs), output_names=policy.results, verbose=False
            )
            model.model.metadata_props["agilerl"] = json.dumps(facts)
            for value in *model.model.graph.inputs, *model.model.graph.outputs:
                value.shape = type(value.shape)(["batch", *value.shape[1:]])
            write_atomically(path, model.model_proto.SerializeToString())
        else:
            program.example_inputs = None  # which are a pickle
            notes = {"agilerl.json": json.dumps(facts)}
            write_atomically(path, lambda file: torch.export.save(program, file, extra_files=notes))
    return {"path": str(path)} | facts


def _described(tensors: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {"dtype": str(own.dtype).removeprefix("torch."), "shape": ["batch", *own.shape[1:]]}
        for name, own in tensors.items()
    }


def _table(encoding: Any) -> dict[str, Any]:
    from agilerl.data._encoding import _is_used

    used = filter(_is_used, encoding["columns"])
    columns = [{k: own[k] for k in ("name", "categories") if k in own} for own in used]
    return {"columns": columns, "labels": encoding["labels"]}


def _merged(agent: Any, path: Path) -> dict[str, Any]:
    import tempfile

    from agilerl.llm._pretrained import from_pretrained

    adapters = agent._adapters
    model = copy.deepcopy(agent.actor, adapters.memo()).merge_and_unload()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as aside:
        model.save_pretrained(folder := Path(aside, "model"))
        if name := adapters.base.name:
            options = {
                k: v for k, v in adapters.base.options.items() if k in ("revision", "subfolder")
            }
            from_pretrained("AutoTokenizer", name, **options).save_pretrained(folder)
        folder.rename(path)
    return {"path": str(path), "files": sorted(os.listdir(path))}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporters remark on packages that they lack, and on their own future."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
