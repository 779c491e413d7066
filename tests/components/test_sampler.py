import pytest
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

from agilerl.components.data import ReplayDataset
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.components.sampler import Sampler
from agilerl.errors import SettingError


@pytest.fixture
def dataset():
    memory = ReplayBuffer(20)
    memory.add({"reward": torch.arange(10.0)})
    return ReplayDataset(memory, batch_size=4)


@pytest.mark.parametrize("prepared", [False, True])
def test_a_loader_gives_one_batch_and_a_sampler_any_size(dataset, prepared):
    loader = DataLoader(dataset, batch_size=None)
    loader = Accelerator().prepare(loader) if prepared else loader
    assert [batch["reward"].shape for batch in loader] == [(4, 1)]
    batch = Sampler(dataset=dataset, dataloader=loader).sample(6, return_idx=True)
    assert (len(batch), batch["reward"].flatten().tolist()) == (6, batch["idxs"].tolist())


def test_the_loaders_collate_fn_is_used(dataset):
    loader = DataLoader(dataset, batch_size=None, collate_fn=lambda batch: batch * 0)
    assert Sampler(dataset=dataset, dataloader=loader).sample(6)["reward"].tolist() == [[0]] * 6


def test_mistakes_are_refused(dataset):
    loader = DataLoader(dataset, batch_size=None)
    for arguments, message in [
        ((), "needs `memory`"),
        ((None, None, loader), "must be a ReplayDataset"),
        ((None, dataset), "must be a DataLoader"),
        ((None, dataset, DataLoader(dataset)), "batch_size=None"),
        ((None, ReplayDataset(dataset.buffer), loader), "must load the `dataset`"),
        ((ReplayBuffer(5), dataset, loader), "the buffer that `dataset` samples"),
    ]:
        with pytest.raises(SettingError, match=message):
            Sampler(*arguments)
    with pytest.raises(SettingError, match="batch_size must be"):
        ReplayDataset(dataset.buffer, 0)
