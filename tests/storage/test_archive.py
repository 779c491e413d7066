import errno
import os

import numpy as np
import pytest
import safetensors.numpy
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from agilerl.errors import CheckpointError
from agilerl.storage import _archive as archive
from agilerl.storage._archive import read_archive, write_archive
from agilerl.storage._codec import decode, encode

atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("$array")
trees = st.recursive(
    atoms | st.lists(st.floats(), min_size=40, max_size=40),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(atoms, inner),
    max_leaves=12,
)


@given(trees)
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
def test_plain_values_come_back_as_they_were(tree):
    arrays = {}
    assert repr(decode(encode(tree, arrays), arrays)) == repr(tree)


def test_arrays_tensors_and_spaces_come_back(tmp_path):
    space = spaces.Dict(
        z=spaces.Box(0, 255, (2, 2, 3), np.uint8),
        a=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 2))]),
        m=spaces.MultiDiscrete([2, 3], start=[1, 4]),
    )
    tensors = [torch.eye(3)[:, 1], torch.tensor(2), torch.ones(2, dtype=torch.bfloat16)]
    write_archive(tmp_path / "f", "test", [space, tensors, np.zeros((0, 2)), np.int8(3)])
    saved = read_archive(tmp_path / "f", "test")
    assert (saved[0], list(saved[0])) == (space, ["z", "a", "m"])
    torch.testing.assert_close(saved[1], tensors)
    assert (saved[2].shape, repr(saved[3])) == ((0, 2), "np.int8(3)")


@pytest.fixture
def file(tmp_path):
    write_archive(tmp_path / "agent.pt", "checkpoint", {"weights": np.arange(100.0)})
    return tmp_path / "agent.pt"


@pytest.mark.parametrize("kept", [0, 5, 20, -1])
def test_a_cut_file_is_named(file, kept):
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(CheckpointError, match=r"agent\.pt.*cut short"):
        read_archive(file, "checkpoint")


def test_a_flipped_bit_is_noticed(file):
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    with pytest.raises(CheckpointError, match=r"agent\.pt is damaged"):
        read_archive(file, "checkpoint")


def test_foreign_and_newer_files_are_named(file, monkeypatch):
    with pytest.raises(CheckpointError, match="it is an agilerl checkpoint"):
        read_archive(file, "replay")
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        write_archive(file, "checkpoint", {})
    with pytest.raises(CheckpointError, match=r"agent\.pt has format version 99"):
        read_archive(file, "checkpoint")
    safetensors.numpy.save_file({"x": np.ones(1)}, file)
    with pytest.raises(CheckpointError, match=r"agent\.pt.*foreign"):
        read_archive(file, "checkpoint")
    torch.save({}, file)
    with pytest.raises(CheckpointError, match=r"agent\.pt is a pickle"):
        read_archive(file, "checkpoint")


def test_a_full_disk_leaves_the_old_file_whole(file, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*agent\.pt"):
        write_archive(file, "checkpoint", {})
    assert read_archive(file, "checkpoint")["weights"][99] == 99
    assert list(file.parent.iterdir()) == [file]
