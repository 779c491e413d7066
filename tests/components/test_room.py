import pytest
import torch

from agilerl.components import PrioritizedReplayBuffer, ReplayBuffer, _room
from agilerl.errors import SettingError

CPU = torch.device("cpu")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the files in which Linux tells of memory. The host has 8 GB free."""
    monkeypatch.setattr(_room, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(_room, "_CGROUPS", tmp_path / "cgroup")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    write({"proc/meminfo": "MemTotal:  16000000 kB\nMemAvailable:   7812500 kB"})
    return write


def test_the_tightest_limit_counts_and_cached_files_give_way(machine):
    assert _room.free_bytes(CPU) == 8_000_000_000
    machine({"proc/self/cgroup": "0::/pod/job"})
    machine({"cgroup/pod/job/memory.max": "max", "cgroup/pod/job/memory.current": 5})
    assert _room.free_bytes(CPU) == 8_000_000_000
    machine({"cgroup/pod/memory.max": 1000, "cgroup/pod/memory.current": 900})
    machine({"cgroup/pod/memory.stat": "anon 600\nactive_file 100\ninactive_file 200"})
    assert _room.free_bytes(CPU) == 400


def test_an_old_cgroup_that_a_container_mounts_at_the_root(machine):
    machine({"proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a"})
    machine(
        {"cgroup/memory/memory.limit_in_bytes": 700, "cgroup/memory/memory.usage_in_bytes": 300}
    )
    machine({"cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 50"})
    assert _room.free_bytes(CPU) == 450


def test_a_buffer_that_cannot_fit_is_refused_at_its_first_row_with_its_size(machine):
    memory = ReplayBuffer(10_000_000)
    with pytest.raises(SettingError, match=r"needs at least 10\.0 GB, but only 8\.0 GB.*max_size"):
        memory.add({"obs": torch.zeros(1, 250)})
    assert (len(memory), memory.storage) == (0, None)
    stack = torch.zeros(1, 4, 84, 84, dtype=torch.uint8)
    ReplayBuffer(1_000_000).add({"obs": stack, "next_obs": stack})
    with pytest.raises(SettingError, match=r"2,000,000 transitions needs at least 14\.2 GB"):
        ReplayBuffer(2_000_000).add({"obs": stack, "next_obs": stack})
    with pytest.raises(SettingError, match="needs at least"):
        PrioritizedReplayBuffer(10**12)


def test_images_that_share_nothing_are_refused_long_before_the_buffer_fills(machine):
    memory = ReplayBuffer(10_000_000)
    with pytest.raises(SettingError, match=r"needs at least 22\.1 GB"):
        for _ in range(50):
            memory.add({"obs": torch.randint(256, (100, 8, 16, 16), dtype=torch.uint8)})
    assert len(memory.sample(5000)) == len(memory) < 5000


def test_a_gpu_has_its_free_memory_and_torchs_cache(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2 * 10**9, 80 * 10**9))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 5 * 10**9)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 4 * 10**9)
    with pytest.raises(SettingError, match=r"4\.0 GB, but only 3\.0 GB of cuda:0's memory"):
        ReplayBuffer(10**6, "cuda:0").add({"obs": torch.zeros(1, 1000)})
