"""An exported file must act as the agent does, on any number of rows."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils._pytree import tree_leaves

import agilerl
from agilerl import algorithms as algos
from agilerl.errors import SettingError
from agilerl.spaces._observations import map_tree
from agilerl.tools._policy import policy_of
from agilerl.wrappers.agent import RSNorm
from tests import tiny_llm as tiny
from tests.agents import CHOICE, VECTOR, net, observations
from tests.fixtures.write_families import TABLE
from tests.texts import shaken

FAMILIES = Path(__file__).parents[1] / "fixtures/v1/families"
BOX = spaces.Box(np.float32([2, -1]), np.float32([6, 9]))
MIXED = spaces.Dict(
    image=spaces.Box(0, 255, (12, 12, 3), np.uint8), turn=spaces.Discrete(4, start=2)
)
SHIFTED = spaces.Discrete(4, start=-1)
EAGER = {"backend": "eager"}  # which draws its noise from torch
full = pytest.mark.full
AGENTS = {
    "dqn": lambda: algos.DQN(VECTOR, SHIFTED, net_config=net()),
    "td3-mixed": lambda: algos.TD3(MIXED, BOX),
    "dqn-rsnorm": lambda: RSNorm(algos.DQN(VECTOR, CHOICE, net_config=net())),
    "rainbow": lambda: algos.RainbowDQN(VECTOR, CHOICE),
    "td3": lambda: algos.TD3(VECTOR, BOX, net_config=net()),
    "sac": lambda: algos.SAC(VECTOR, BOX, net_config=net()),
    "ppo": lambda: algos.PPO(VECTOR, BOX, net_config=net(), norm_obs=True, **EAGER),
    "ppo-multi": lambda: algos.PPO(VECTOR, spaces.MultiDiscrete([2, 3], start=[1, 4]), **EAGER),
}


@pytest.fixture(params=[".pt2", pytest.param(".onnx", marks=full)])
def exported(request, tmp_path):
    """Exports an agent, and gives a function of the file's inputs that returns a list of arrays."""

    def export(agent, **options):
        facts = agilerl.export(agent, path := tmp_path / f"policy{request.param}", **options)
        assert str(Path(agilerl.__file__).parent).encode() not in path.read_bytes()
        if request.param == ".pt2":
            module = torch.export.load(path).module()
            return lambda *inputs: [own.numpy() for own in tree_leaves(module(*inputs))]
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        assert [own.name for own in session.get_inputs()] == list(facts["inputs"])
        return lambda *inputs: session.run(
            None, dict(zip(facts["inputs"], [t.numpy() for t in tree_leaves(inputs)], strict=True))
        )

    return export


def without_chance(monkeypatch):
    """A stochastic policy's draws become its likeliest actions."""
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.full_like(like, 0.5))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[full] * (n not in ("dqn", "ppo"))) for n in AGENTS]
)
def test_the_same_actions(name, exported, monkeypatch):
    agent = AGENTS[name]()
    shaken(agent.actor)
    obs = map_tree(
        lambda t: t * 3 + 1 if t.is_floating_point() else t,
        observations(agent.observation_space, 40),
    )
    agent.get_action(obs)  # which moves any running statistics
    agent.set_training_mode(False)
    act = exported(agent)
    without_chance(monkeypatch)
    expected = agent.get_action(
        obs, **({"training": False} if name.startswith(("td3", "sac", "rainbow")) else {})
    )
    expected = expected[0] if name.startswith("ppo") else expected
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(act(obs)[0], expected, atol=1e-4)
    np.testing.assert_allclose(act(map_tree(lambda t: t[:1], obs))[0], expected[:1], atol=1e-4)


@full
def test_a_runs_observation_statistics_go_into_the_file(exported, tmp_path):
    from tests.envs import Anything

    def make():
        return Anything(spaces.Box(10, 30, (3,)), BOX)

    options = {"population": 1, "steps": 2000, "num_envs": 4, "run_dir": tmp_path / "run"}
    run = agilerl.evolve(
        "sac", make, wrappers=["NormalizeObservation"], learn_step=500, verbose=False, **options
    )
    shaken(run.best.actor, 0.05).eval()
    run.best.save_checkpoint(run.run_dir / "best.pt")
    obs = 10 + 20 * torch.rand(20, 3)
    # A uniform draw from 10 to 30 has a mean of 20 and a deviation of 5.77.
    expected = run.best.get_action((obs - 20) / 5.77, training=False)
    np.testing.assert_allclose(exported(run.run_dir)(obs)[0], expected, atol=0.2)


@full
def test_masks_and_sampling(exported):
    act = exported(algos.PPO(VECTOR, CHOICE, net_config=net()), masks=True, sample=True)
    (actions,) = act(torch.zeros(200, 5), torch.tensor([[True, False, True]]).repeat(200, 1))
    assert set(actions.tolist()) == {0, 2}


@full
@pytest.mark.parametrize("kind", ["lstm", "trxl"])
def test_a_memory_is_carried(kind, exported, monkeypatch):
    agent = (
        algos.PPO(VECTOR, BOX, recurrent=True, **EAGER)
        if kind == "lstm"
        else algos.TrXL(VECTOR, BOX, **EAGER)
    )
    shaken(agent.actor, 0.05)
    agent.set_training_mode(False)
    act, hidden = exported(agent), agent.get_initial_hidden_state(2)
    state = policy_of(agent.clone(), False, False).example["state"][:2]
    without_chance(monkeypatch)
    for obs in observations(VECTOR, 4, 2):
        expected, *_, hidden = agent.get_action(obs, hidden_state=hidden)
        action, after = act(obs, state)
        np.testing.assert_allclose(action, expected, atol=1e-4)
        state = torch.from_numpy(after)


@full
@pytest.mark.parametrize("name", ["ippo", "maddpg"])
def test_a_team(name, exported, monkeypatch):
    team = agilerl.load(FAMILIES / name / "best.pt")
    shaken(team.actors)
    team.set_training_mode(False)
    obs = {
        agent: observations(space, 7) for agent, space in team.possible_observation_spaces.items()
    }
    actions = exported(team)(obs)
    without_chance(monkeypatch)
    expected = team.get_action(map_tree(torch.Tensor.numpy, obs))[0]
    for agent, own in zip(team.agent_ids, actions, strict=True):
        np.testing.assert_allclose(own, np.reshape(expected[agent], own.shape), atol=1e-4)


@full
def test_a_bandit_takes_its_tables_columns(exported, tmp_path):
    kinds = ["pq"[n % 2] for n in range(40)]
    options = {"population": 1, "steps": 100, "verbose": False, "run_dir": tmp_path / "run"}
    agent = agilerl.evolve(
        "neural-ucb", data=TABLE | {"kind": kinds}, label="y", seed=0, **options
    ).best
    cells = torch.tensor([[x, n % 2] for n, x in enumerate(TABLE["x"])], dtype=torch.float64)
    (arms,) = exported(agent)(cells)
    expected = list(agent.predict({"x": TABLE["x"], "kind": kinds}))
    assert ["ab"[arm] for arm in arms] == expected and len(set(expected)) == 2


@full
def test_a_small_language_model_gives_its_next_token(exported):
    agent = agilerl.load(FAMILIES / "language/best.pt")
    shaken(agent.model)
    tokens = torch.randint(5, (2, agent.model.block_size))
    token, log_probs = exported(agent)(tokens, torch.tensor([3, 5]))
    with torch.no_grad():
        expected = agent.model.eval()(tokens[1:, :5])[0][0, -1].log_softmax(-1)
    np.testing.assert_allclose(log_probs[1], expected, atol=1e-4)
    assert token[1] == expected.argmax()


@full
def test_an_llm_becomes_a_plain_model(tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    agent = tiny.agent(algos.SFT, type(tiny.model()).from_pretrained(tiny.saved(tmp_path / "base")))
    tiny.moved(agent)
    agilerl.export(agent, tmp_path / "tuned")
    ids = AutoTokenizer.from_pretrained(tmp_path / "tuned")("1+2=", return_tensors="pt").input_ids
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    torch.testing.assert_close(merged(ids).logits, agent.actor(ids).logits, atol=1e-4, rtol=0)


@full
def test_the_files_need_no_agilerl(command):
    (agent := AGENTS["dqn"]()).save_checkpoint("agent.pt")
    facts = json.loads(command("export agent.pt a.onnx --json")[1])
    assert facts["inputs"] == {"obs": {"dtype": "float32", "shape": ["batch", 5]}}
    assert "output  action  int64    batch" in command("export agent.pt a.pt2")[1]
    script = (
        "import sys; sys.modules['agilerl'] = None; import onnxruntime, torch\n"
        "x = torch.ones(1, 5)\n"
        "print(torch.export.load('a.pt2').module()(x).item(), "
        "onnxruntime.InferenceSession('a.onnx').run(None, {'obs': x.numpy()})[0].item())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == [str(agent.get_action(np.ones(5)).item())] * 2, done.stderr


def test_refusals(tmp_path):
    class Own(algos.DQN):
        def get_action(self, obs):
            return 0

    (tmp_path / "old.pt2").write_text("kept")
    for agent, name, options, message in [
        (AGENTS["dqn"](), "old.pt2", {}, "never overwritten"),
        (AGENTS["dqn"](), "a.pt", {}, r"must end in \.onnx"),
        (AGENTS["dqn"](), "a.pt2", {"sample": True}, "none to sample"),
        (AGENTS["td3"](), "a.pt2", {"masks": True}, "has no masks"),
        (Own(VECTOR, CHOICE), "a.pt2", {}, "code of its own"),
    ]:
        with pytest.raises(SettingError, match=message):
            agilerl.export(agent, tmp_path / name, **options)
    assert [file.name for file in tmp_path.iterdir()] == ["old.pt2"]
