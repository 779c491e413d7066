import errno
import json
import math
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import yaml

from agilerl.errors import CheckpointError
from agilerl.runs._folder import RunFolder

MANIFEST = {"algorithm": {"name": "PPO"}, "seed": 0}


@pytest.fixture
def folder(tmp_path):
    with RunFolder.create(tmp_path / "run", MANIFEST) as folder:
        yield folder


def test_a_new_folder_holds_the_manifest_and_versions(folder):
    header = json.loads((folder.path / "run.json").read_text())
    assert RunFolder.is_run(folder.path)
    assert yaml.safe_load(folder.manifest_path.read_text()) == MANIFEST
    assert header["format_version"] == 1
    assert {"agilerl", "python", "torch"} <= set(header["versions"])


def test_an_empty_folder_is_used_as_it_is(tmp_path):
    with RunFolder.create(tmp_path, None) as folder:
        assert RunFolder.is_run(tmp_path)
        assert not folder.manifest_path.exists()


def test_a_run_overwrites_nothing(folder, tmp_path):
    with pytest.raises(CheckpointError, match="already holds a run"):
        RunFolder.create(folder.path, None)
    with pytest.raises(CheckpointError, match="not empty"):
        RunFolder.create(tmp_path, None)
    with pytest.raises(CheckpointError, match="is a file"):
        RunFolder.create(folder.manifest_path, None)
    assert os.listdir(tmp_path) == ["run"]


def test_a_failed_create_leaves_no_folder(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*run"):
        RunFolder.create(tmp_path / "run", MANIFEST)
    assert os.listdir(tmp_path) == []


def test_discard_removes_only_what_create_made(tmp_path):
    RunFolder.create(tmp_path / "runs" / "a", MANIFEST).discard()
    RunFolder.create(tmp_path, MANIFEST).discard()
    assert os.listdir(tmp_path) == []


def test_one_writer_at_a_time(folder):
    with pytest.raises(CheckpointError, match="in use"):
        RunFolder.open(folder.path)
    folder.close()
    RunFolder.open(folder.path).close()


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_the_lock_dies_with_its_process_though_a_worker_lives_on(tmp_path):
    script = (
        "import os, sys; from agilerl.runs._folder import RunFolder\n"
        "folder = RunFolder.create(sys.argv[1], None)\n"
        "if os.fork() == 0: print('forked', flush=True)\n"
        "sys.stdin.read()"
    )
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"forked\n"
        with pytest.raises(CheckpointError, match="in use"):
            RunFolder.open(tmp_path)
        holder.send_signal(signal.SIGKILL)
        holder.wait()
        RunFolder.open(tmp_path).close()


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (None, "not a run folder"),
        ('{"name": "another tool"}', "not a run folder"),
        ('{"format": "agilerl-r', "run.json is damaged"),
        ('{"format": "agilerl-run"}', "run.json is damaged"),
        ('{"format": "agilerl-run", "format_version": 2}', "Upgrade agilerl"),
    ],
)
def test_open_says_what_is_wrong(tmp_path, header, message):
    if header:
        (tmp_path / "run.json").write_text(header)
    with pytest.raises(CheckpointError, match=message):
        RunFolder.open(tmp_path)
    assert not (tmp_path / ".lock").exists()


def test_records_come_back_as_they_went_in(folder, make_record):
    records = [make_record(1), make_record(2, fitness=(np.float32(1.5), 2.0))]
    for record in records:
        folder.append(record)
    assert folder.records() == records


def test_nan_is_stored_as_null(folder, make_record):
    folder.append(make_record(fitness=(math.nan, 3.0)))
    assert json.loads((folder.path / "metrics.jsonl").read_text())["members"][0]["fitness"] is None
    assert math.isnan(folder.records()[0].members[0].fitness)


def test_rewind_drops_what_a_killed_run_left(folder, make_record):
    for generation in (1, 2, 3):
        folder.append(make_record(generation))
    with open(folder.path / "metrics.jsonl", "a") as metrics:
        metrics.write('{"generation": 4, "ste')
    (folder.path / ".abc.partial").write_bytes(b"half")
    assert len(folder.records()) == 3

    folder.rewind(1)
    folder.append(make_record(2, mutation="param"))

    assert folder.records() == [make_record(1), make_record(2, mutation="param")]
    assert not (folder.path / ".abc.partial").exists()


def test_a_damaged_line_is_named(folder, make_record):
    folder.append(make_record())
    with open(folder.path / "metrics.jsonl", "a") as metrics:
        metrics.write("rubbish\n")
    with pytest.raises(CheckpointError, match=r"metrics\.jsonl is damaged: line 2"):
        folder.records()


def test_facts_accumulate(folder):
    folder.write_info(backend="eager", envs="sync")
    folder.write_info(backend="fused")
    info = json.loads((folder.path / "run.json").read_text())["info"]
    assert info == {"backend": "fused", "envs": "sync"}
