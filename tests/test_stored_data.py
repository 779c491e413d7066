"""Files from every released format version keep opening, whole."""

import json
import shutil
from pathlib import Path

import pytest

import agilerl
from agilerl.storage._archive import FORMAT_VERSION
from tests.fixtures.write import summary

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = [FIXTURES / f"v{version}" for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_agents_load_with_their_weights_and_moments(folder):
    expected = json.loads((folder / "expected.json").read_text())
    assert len(expected) >= 4
    for name, numbers in expected.items():
        assert summary(agilerl.load(folder / name)) == pytest.approx(numbers, rel=1e-4, abs=1e-6)


@pytest.mark.filterwarnings("error:The resume")
@pytest.mark.parametrize("run", sorted(FIXTURES.glob("v*/*-run")), ids=lambda p: p.name)
def test_runs_extend(run, tmp_path):
    result = agilerl.resume(shutil.copytree(run, tmp_path / "run"), steps=128, verbose=False)
    assert [record.steps for record in result.history] == [32, 64, 96, 128]
