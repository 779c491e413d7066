import copy

import numpy as np
import pytest
import torch

from agilerl.components import MultiStepReplayBuffer, ReplayBuffer
from agilerl.components.data import Transition
from tests.replay import held_bytes, stacked_noise, vector

FRAME = 84 * 84


def script(steps, num_envs):
    """The rows that a hand-written loop stores, with its reset steps among them."""
    env = vector(stacked_noise, num_envs)
    obs, _ = env.reset(seed=0)
    for t in range(steps):
        next_obs, _, done, _, _ = env.step(np.zeros(num_envs, int))
        number = t * num_envs + np.arange(num_envs)
        yield Transition(
            obs=obs,
            action=number,
            next_obs=next_obs,
            reward=number,
            done=done,
            batch_size=[num_envs],
        )
        obs = next_obs


def fingerprints(rows):
    def of(images):
        return [hash(image.tobytes()) for image in images.numpy()]

    rows = rows if isinstance(rows, dict) else rows.to_dict()
    pairs = zip(of(rows["obs"]), of(rows["next_obs"]), strict=True)
    return dict(zip(rows["action"].flatten().tolist(), pairs, strict=True))


def test_a_stacked_frame_is_stored_once_and_rows_come_back_as_they_were():
    memory, added, most = ReplayBuffer(2500), {}, 0
    for transition in script(750, 8):
        memory.add(transition)
        added |= fingerprints(transition)
        most = max(most, held_bytes(memory))
    # 1.5 GB for 100,000 transitions would be 15,000 bytes for each.
    assert FRAME < most / 2500 < 1.25 * FRAME
    sampled = {}
    for _ in range(4):
        batch = memory.sample(400)
        sampled |= fingerprints(batch)
    assert (batch["obs"].dtype, batch["obs"].shape) == (torch.uint8, (400, 4, 84, 84))
    assert sampled.items() <= added.items()
    assert min(sampled) >= 6000 - 2500


def test_n_step_rows_share_frames_too():
    memory = MultiStepReplayBuffer(400, n_step=3)
    for transition in script(150, 4):
        memory.add(transition)
    assert held_bytes([memory._fields, memory._images]) / 400 < 1.5 * FRAME


@pytest.mark.parametrize("shape", [(16, 16), (3, 16, 16), (20, 20, 3), (20, 20, 4), (2, 9, 10, 3)])
def test_any_images_come_back_as_they_were(shape):
    """In adds of any size, with repeated and blank frames, and ever less to share."""
    rng, memory, added = np.random.default_rng(0), ReplayBuffer(50), torch.empty(0, 2, *shape)
    for count in [*rng.integers(1, 9, 150).tolist(), 120, 1]:
        images = rng.integers(256, size=(count, 2, *shape), dtype=np.uint8)
        images[rng.random((count, 2)) > len(added) / 400] = 0
        rows = torch.from_numpy(images)
        number = len(added) + torch.arange(count)
        memory.add({"obs": {"eye": rows[:, 0]}, "next_obs": {"eye": rows[:, 1]}, "number": number})
        added = torch.cat([added.byte(), rows])
        batch = memory.sample(50)
        both = torch.stack([batch["obs", "eye"], batch["next_obs", "eye"]], 1)
        assert torch.equal(both, added[batch["number"].flatten()])
    assert memory._images


def test_storage_and_wider_types_make_the_images_whole():
    memory, image = ReplayBuffer(4), torch.randint(256, (3, 2, 16, 16), dtype=torch.uint8)
    memory.add({"obs": image})
    other = copy.deepcopy(memory)
    assert torch.equal(memory.storage["obs"][:3], image)
    memory.storage["obs"][:3] = 7
    assert (memory.sample(3)["obs"] == 7).all()
    other.add({"obs": torch.full((1, 2, 16, 16), 0.5)})
    batch = other.sample(4, return_idx=True)
    assert torch.equal(batch["obs"][batch["idxs"].argsort()][:3], image.float())
    assert batch["obs"][batch["idxs"] == 3].unique().tolist() == [0.5]


@pytest.mark.cuda
def test_frames_are_shared_on_a_gpu():
    memory, added = ReplayBuffer(300, device="cuda"), {}
    for transition in script(200, 4):
        memory.add(transition)
        added |= fingerprints(transition)
    batch = memory.sample(300)
    assert batch["obs"].is_cuda
    assert fingerprints(batch.cpu()).items() <= added.items()
    assert held_bytes(memory) / 300 < 1.5 * FRAME
