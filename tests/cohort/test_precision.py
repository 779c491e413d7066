"""TF32 and bf16 change a cohort's own passes, and nothing else."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from agilerl.algorithms.core._grouping import form_groups
from agilerl.cohort._precision import tf32
from agilerl.errors import SettingError
from agilerl.spaces._observations import map_tree
from tests.agents import SUBJECTS, VECTOR, snapshot
from tests.simulated_cuda import MUST_CAPTURE, provide

pytestmark = MUST_CAPTURE
IMAGE = spaces.Box(0, 255, (2, 8, 8), np.uint8)
SPACES = {"vector": VECTOR, "image": IMAGE, "dict": spaces.Dict(image=IMAGE, vector=VECTOR)}
CASES = [
    *(("bf16", backend, "cpu") for backend in ("auto", "graphs", "modules")),
    *(
        pytest.param(precision, backend, "cuda", marks=pytest.mark.cuda)
        for precision in ("tf32", "bf16")
        for backend in ("graphs", "eager", "modules")
    ),
]


def switches():
    cudnn = torch.backends.cudnn
    return [each.fp32_precision for each in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn)]


@pytest.mark.parametrize(("precision", "backend", "device"), CASES)
@pytest.mark.parametrize(("name", "space"), [("ppo", "vector"), ("ppo", "image"), ("dqn", "dict")])
def test_a_lower_precision_comes_close_and_keeps_float32_state(
    name, space, precision, backend, device, monkeypatch
):
    provide(backend, device, monkeypatch)
    subject, before, losses = SUBJECTS[name], switches(), []
    for each in "float32", precision:
        torch.manual_seed(0)
        options = {"backend": backend, "device": device, "precision": each, "lr": 1e-4}
        pop = [subject.make(SPACES[space], **options) for _ in range(2)]
        cohort = form_groups(pop)[0].cohort
        cohort.use_rows([8] * len(cohort))
        batch = map_tree(lambda t: t.to(device), subject.batch(pop[0], len(cohort), 8))
        losses.append(torch.stack([subject.update(cohort, batch) for _ in range(3)]))
    torch.testing.assert_close(*losses, rtol=0.05, atol=0.02)
    assert precision == "tf32" or not torch.equal(*losses)  # TF32 is only a permission
    assert {tensor.dtype for tensor in snapshot(pop[0]).values()} == {torch.float32}
    assert switches() == before
    assert not torch.is_autocast_enabled(device)


def test_tf32_is_put_back_even_after_an_error():
    before = switches()
    with pytest.raises(KeyError), tf32():
        assert switches() == ["tf32"] * 3
        raise KeyError
    assert switches() == before
    assert torch.backends.cuda.matmul.allow_tf32 is False  # raises if the switches disagree


def test_members_stack_only_with_equal_precision_and_replication():
    pop = [SUBJECTS["dqn"].make(backend="eager") for _ in range(4)]
    pop[1].precision, pop[2]._replicas = "bf16", object()
    assert [group.slots for group in form_groups(pop)] == [[0, 3], [1], [2]]


def test_a_change_of_precision_takes_effect():
    agent = SUBJECTS["dqn"].make()
    assert agent._cohort().backend.name == "fused"
    agent.precision = "bf16"
    assert agent._cohort().backend.name == "eager"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "bf16", "backend": "fused"}, "no bf16"), ({"precision": "fp16"}, "precision")],
)
def test_a_precision_that_cannot_be_had_is_refused(options, message):
    with pytest.raises(SettingError, match=message):
        SUBJECTS["dqn"].make(**options)
