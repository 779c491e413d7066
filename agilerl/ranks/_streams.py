"""Random streams that differ between the ranks, however the script seeded them."""

import random

import numpy as np
import torch


def separate_streams(key: int) -> None:
    """Reseed each global generator from itself and `key`, such as a rank. 0 leaves them alone."""
    if key:
        random.seed(_mixed(random.getrandbits(62), key))
        np.random.seed(_mixed(int(np.random.randint(2**31)), key))
        torch.manual_seed(_mixed(int(torch.randint(2**62, (), device="cpu")), key))


def separated(rng: np.random.Generator, key: int) -> np.random.Generator:
    return np.random.default_rng([int(rng.integers(2**62)), key]) if key else rng


def _mixed(seed: int, key: int) -> int:
    return int(np.random.SeedSequence([seed, key]).generate_state(1)[0])
