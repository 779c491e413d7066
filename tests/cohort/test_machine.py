"""Compiling the fused kernel, and its cache."""

import platform
from functools import cache

import pytest
import torch

from agilerl.cohort._fused import machine
from tests.agents import SUBJECTS, assert_same, net

DQN = SUBJECTS["dqn"]


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Gives a function that trains an agent with the kernel not yet loaded."""
    monkeypatch.setenv("AGILERL_CACHE_DIR", str(tmp_path / "cache"))

    def train():
        monkeypatch.setattr(machine, "_kernel", cache(machine._kernel.__wrapped__))
        torch.manual_seed(0)
        return DQN.practise(DQN.make(net_config=net(activation="GELU")))

    return train


def test_the_kernel_is_compiled_once_unless_the_cache_fails(new_process, monkeypatch, tmp_path):
    compiled, original = [], machine._compile

    def counted(target):
        compiled.append(compiled[0] if compiled else original(target))
        return compiled[0]

    monkeypatch.setattr(machine, "_compile", counted)
    first = new_process()
    assert_same(new_process(), first)
    assert len(compiled) == 1
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-99])
    assert_same(new_process(), first)
    assert len(compiled) == 2
    monkeypatch.setenv("AGILERL_CACHE_DIR", str(file / "not a folder"))
    assert_same(new_process(), first)
    assert len(compiled) == 3


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_a_processor_without_avx_gets_the_same_results(new_process, monkeypatch):
    torch.manual_seed(0)
    native = DQN.practise(DQN.make(net_config=net(activation="GELU")))
    monkeypatch.setattr(machine.llvm, "get_host_cpu_name", lambda: "x86-64")
    monkeypatch.setattr(machine, "_features", lambda: "")
    assert_same(new_process(), native, tolerance=1e-2)
