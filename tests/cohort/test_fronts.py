"""Which CNN encoders run as grouped convolutions. The suite checks what they compute."""

from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional as F

from agilerl.cohort._cohort import Cohort
from agilerl.errors import SettingError
from tests.agents import SUBJECTS

IMAGE = spaces.Box(0, 255, (2, 8, 8), np.uint8)


def cohort_of(*changes, device="meta"):
    usual = {"channel_size": [4], "kernel_size": [3], "stride_size": [2]}
    configs = [
        {"latent_dim": 8 + m, "encoder_config": usual | own} for m, own in enumerate(changes)
    ]
    return Cohort(
        [SUBJECTS["dqn"].make(IMAGE, net_config=c, device=device) for c in configs], "eager"
    )


def groups(cohort, rows, shape=IMAGE.shape):
    cohort.use_rows(rows)
    with mock.patch.object(F, "conv2d", wraps=F.conv2d) as conv:
        cohort.forward(torch.zeros(len(rows), max(rows), *shape, device=cohort.device), "actor")
    return [call.args[-1] for call in conv.call_args_list]


def test_like_trunks_share_a_convolution_and_the_rest_run_alone():
    unlike = {"stride_size": [1]}, {"activation": "Tanh"}, {"activation": "PReLU"}
    cohort = cohort_of({}, {}, {}, *unlike, unlike[-1])
    assert groups(cohort, [8] * 7) == [3, 1, 1, 1, 1]
    assert groups(cohort, [8, 5, 2, 0, 0, 0, 0]) == [2, 1]


def test_batch_norm_never_learns_from_padding():
    cohort = cohort_of(*[{"layer_norm": True}] * 3)
    assert groups(cohort, [8, 8, 7]) == [2, 1]
    with torch.no_grad():
        assert groups(cohort, [8, 8, 7]) == [3]


def test_a_cpu_loops_over_members():
    assert groups(cohort_of({}, {}, device="cpu"), [8, 8]) == [1, 1]


def test_images_that_do_not_fit_are_reported():
    with pytest.raises(SettingError, match="takes images of shape"):
        groups(cohort_of({}, {}), [8, 8], (3, 8, 8))
