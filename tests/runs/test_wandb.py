import math
import os
import sys

import pytest

from agilerl.errors import MissingExtraError
from agilerl.runs._wandb import WandbReporter


def test_a_missing_extra_fails_at_construction(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(MissingExtraError, match="'wandb' extra"):
        WandbReporter("run", {})


@pytest.mark.full
def test_the_real_client_logs_classic_names_offline(tmp_path, monkeypatch, make_record):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for variable in ("HOME", "WANDB_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    key = "0123456789" * 4
    reporter = WandbReporter("demo", {"seed": 3}, api_key=key, init_kwargs={"tags": ["a"]})
    try:
        reporter.start(0, 200)
        reporter.generation(make_record(1))
        reporter.generation(make_record(2, fitness=(math.nan, 4.0)))
        run = wandb.run
        assert (run.name, run.project, run.tags, run.config.seed) == ("demo", "AgileRL", ("a",), 3)
        assert run.settings.api_key == key
        summary = dict(run.summary)
    finally:
        reporter.close()
        wandb.teardown()

    assert summary["global_step"] == summary["_step"] == 400
    assert summary["eval/best_fitness"] == summary["eval/mean_fitness"] == 4
    assert summary["train/mean_score"] == 12
    assert summary["train/mean_entropy"] == 0.375
    assert summary["train/agent_1_loss"] == 0.5
    assert summary["train/action_1"] == 0.75
    assert key not in os.environ.values()
    assert not (tmp_path / ".netrc").exists()
    assert list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
