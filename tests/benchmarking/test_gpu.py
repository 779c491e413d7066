"""The CUDA benchmark, with tiny settings and the CPU in the GPU's place."""

import shutil

import pytest
import torch

from benchmarking import gpu
from benchmarking.libraries import ROOT
from benchmarking.pages import read_section


@pytest.mark.filterwarnings("ignore:.*needs CUDA")
def test_it_fills_its_section_of_the_page(tmp_path, monkeypatch):
    kept = {name: gpu.WORKLOADS[name] for name in ("DQN, CartPole", "PPO, CNN")}
    monkeypatch.setattr(gpu, "WORKLOADS", kept)
    monkeypatch.setitem(gpu.CNN["encoder_config"], "channel_size", [2, 2])
    monkeypatch.setattr(gpu, "NUM_ENVS", 4)
    monkeypatch.setattr(gpu, "GENERATIONS", 1)
    monkeypatch.setattr(gpu, "EVALUATION_STEPS", 1)
    page = shutil.copy(ROOT / "docs" / "cuda.md", tmp_path / "cuda.md")
    gpu.main(["--device=cpu", "--members=2", "--steps=12", "--scaling=3", f"--page={page}"])
    rows = [line.split("|")[1:-1] for line in read_section(page, "cuda").splitlines()]
    times = {row[0].strip(): row[1:] for row in rows if row}
    assert [len([*map(float, times[name])]) for name in (*kept, "3")] == [5, 5, 3]


def test_without_a_gpu_it_says_so(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        gpu.main([])
    assert "finds no GPU" in capsys.readouterr().err
