"""The graphs back end, on the stand-in for CUDA graphs and, where there is one, on a GPU."""

import gc
import weakref
from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium import spaces

from agilerl import work
from agilerl.algorithms.core._grouping import form_groups
from agilerl.cohort import _captured
from agilerl.cohort._cohort import Cohort
from agilerl.cohort._cuda import Recorder
from agilerl.hpo._surgery import change_architecture
from agilerl.hpo.mutation import Mutations
from agilerl.spaces._observations import map_tree
from agilerl.utils.utils import make_vect_envs
from tests.agents import SUBJECTS, VECTOR, assert_same, net, observations, snapshot
from tests.envs import Masked
from tests.simulated_cuda import MUST_CAPTURE, provide, simulate

pytestmark = MUST_CAPTURE
DQN, CALLS = SUBJECTS["dqn"], _captured.WARM_UPS + 2
IMAGE = spaces.Box(10, 200, (2, 6, 6), np.uint8)
NORMED_CNN = {"channel_size": [3], "kernel_size": [3], "stride_size": [2], "layer_norm": True}


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return SUBJECTS[request.param]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    provide("graphs", request.param, monkeypatch)
    return request.param


@pytest.fixture
def captured(monkeypatch):
    """Each graph's recorder, and whether it learns."""
    seen, capture = [], Recorder.capture

    def spy(self, run):
        seen.append((weakref.ref(self), "update" if torch.is_grad_enabled() else "acting"))
        return capture(self, run)

    monkeypatch.setattr(Recorder, "capture", spy)
    return seen


def with_and_without_graphs(run, monkeypatch):
    """`run`'s results with replays, and with the same calls all made eagerly."""
    results = []
    for warm_ups in _captured.WARM_UPS, np.inf:
        with monkeypatch.context() as patch:
            patch.setattr(_captured, "WARM_UPS", warm_ups)
            torch.manual_seed(1)
            np.random.seed(1)
            before = work.counters.copy()
            results.append((run(), work.counters - before))
    (replayed, work_done), (eager, eager_work) = results
    assert work_done == eager_work
    return replayed, eager


def exercise(subject, cohort, calls=CALLS):
    rows = [member.batch_size for member in cohort.members]
    for _ in range(calls):
        batch = subject.batch(cohort.lead, len(cohort), max(rows))
        batch = map_tree(lambda t: t.to(cohort.device), batch)
        cohort.use_rows(rows)
        subject.update(cohort, batch)
        cohort.use_rows([2] * len(cohort))
        with torch.no_grad():
            cohort.call(subject.cls._act, map_tree(lambda t: t[:, :2], batch["obs"]), None)


def test_an_evolving_run_replays_what_it_would_do_eagerly(subject, device, captured, monkeypatch):
    def run():
        env = make_vect_envs(make_env=Masked, num_envs=4, should_async_vector=False)
        pop = subject.population(env, 3, backend="graphs", device=device, learn_step=16)
        return subject.train(env, pop, True, max_steps=192, evo_steps=48)

    (pop, fitnesses), (eager_pop, eager_fitnesses) = with_and_without_graphs(run, monkeypatch)
    assert {kind for _, kind in captured} == {"acting", "update"}
    assert fitnesses == eager_fitnesses
    for first, second in zip(pop, eager_pop, strict=True):
        assert_same(first, second, tolerance=1e-4)
    assert not any(recorder() for recorder, _ in captured), "the run has left graphs behind"


def test_one_graph_serves_any_rows_and_settings(subject, device, captured, monkeypatch):
    def run():
        members = [subject.make(device=device, net_config=net([n])) for n in (8, 9, 70)]
        cohort, losses = Cohort(members, "graphs"), []
        for step, rows in enumerate([[8, 8, 8], [8, 0, 3], [1, 8, 0], [0, 0, 8], [8, 8, 8]]):
            members[step % 3].lr *= 2
            for name, value in subject.unlike[step % 4].items():
                setattr(members[step % 3], name, value)
            cohort.use_rows(rows)
            batch = map_tree(lambda t: t.to(device), subject.batch(members[0], 3, 8))
            losses.append(subject.update(cohort, batch))
        return losses, [snapshot(member) for member in members]

    torch.testing.assert_close(*with_and_without_graphs(run, monkeypatch))
    assert len(captured) == 1


def test_a_hand_written_loop_gets_graphs(device, captured, monkeypatch):
    def run():
        agent, actions, losses = DQN.make(backend="graphs", device=device), [], []
        scheduler = torch.optim.lr_scheduler.ExponentialLR(agent.optimizer, 0.5)
        for epsilon in 1.0, 1.0, 1.0, 0.5, 1e-9, 1.0:
            actions.append(agent.get_action(np.zeros((50, 5)), epsilon).tolist())
            losses.append(agent.learn({k: v[0] for k, v in DQN.batch(agent, 1, 8).items()}))
            scheduler.step()
        return actions, losses

    (actions, losses), eager = with_and_without_graphs(run, monkeypatch)
    assert (actions, pytest.approx(losses, rel=1e-4)) == eager
    assert [len(set(each)) for each in actions[-2:]] == [1, 3]
    assert [kind for _, kind in captured] == ["acting", "update"]


def test_a_change_of_switch_or_mode_is_not_replayed(device, monkeypatch):
    def run():
        config = {"encoder_config": NORMED_CNN}
        agent = DQN.make(IMAGE, backend="graphs", device=device, net_config=config)
        changes = {"double": False}, {"normalize_images": False}, {"normalize_images": True}
        DQN.practise(agent)
        for change in changes:
            setattr(agent, *change.popitem())
            DQN.practise(agent)
        agent.actor.eval()
        return DQN.practise(agent, 1)

    assert_same(*with_and_without_graphs(run, monkeypatch), tolerance=1e-3)


def mutate(kind, agent):
    if kind == "lr":
        agent.lr *= 2
    elif kind == "batch_size":
        agent.batch_size = 12
    elif kind == "weights":
        Mutations(0, 0, 0, 1, 0, 0).mutation([agent])
    elif kind == "activation":
        Mutations(0, 0, 0, 0, 1, 0).mutation([agent])
    elif kind != "none":
        change_architecture(agent, kind)


@pytest.mark.parametrize(
    ("kind", "new_groups", "updates"),
    [
        ("none", 0, 0),
        ("lr", 0, 0),
        ("weights", 0, 0),
        ("batch_size", 0, 1),
        ("head_net.add_node", 1, 1),
        ("activation", 2, 2),  # the group that it leaves, and the one that it starts
    ],
)
def test_a_mutation_recaptures_only_what_changed(kind, new_groups, updates, device, captured):
    nets, recorded = [net(), net(head=[8, 8]), net([20])], []
    pop = [DQN.make(backend="graphs", device=device, net_config=n, batch_size=8) for n in nets]
    for group in form_groups(pop, recorded=recorded):
        exercise(DQN, group.cohort, CALLS - 1)
    assert len(captured) == 4
    untouched = pop[1]._shared()
    pop = [agent.clone() for agent in reversed(pop)]
    mutate(kind, pop[0])
    for group in form_groups(pop, recorded=recorded):
        exercise(DQN, group.cohort, CALLS - 1)
    assert Counter(what for _, what in captured[4:]) == Counter(acting=new_groups, update=updates)
    assert pop[1]._shared() is untouched


@pytest.mark.parametrize("space", [VECTOR, IMAGE], ids=["dense", "batch norm"])
def test_new_members_take_over_graphs_and_the_old_keep_their_state(space, device, captured):
    def make():
        config = net() if space is VECTOR else {"encoder_config": NORMED_CNN}
        agent = DQN.make(space, backend="graphs", device=device, net_config=config, batch_size=4)
        agent.optimizer.param_groups[0]["eps"] = 1e-3
        return agent

    recorded, pop = [], [make() for _ in range(3)]
    exercise(DQN, form_groups(pop, recorded=recorded)[0].cohort)
    culled, before = pop[0], snapshot(pop[0])
    pop = [make(), pop[1].clone(), pop[1]]  # a stranger, a clone, and one that changes its seat
    twins = [agent.clone() for agent in pop]
    for members, kept in (twins, None), (pop, recorded):
        torch.manual_seed(2)
        captured.clear()
        exercise(DQN, form_groups(members, recorded=kept)[0].cohort, 2)
    assert not captured
    assert_same(culled, before)
    for agent, twin in zip(pop, twins, strict=True):
        assert_same(agent, twin, tolerance=1e-3)


def test_an_arena_is_not_reused_while_a_script_holds_part_of_it(device):
    recorded, agent = [], DQN.make(backend="graphs", device=device)
    form_groups([agent], recorded=recorded)
    weights = agent.actor.state_dict()
    before = {name: tensor.clone() for name, tensor in weights.items()}
    (group,) = form_groups([DQN.make(backend="graphs", device=device)], recorded=recorded)
    exercise(DQN, group.cohort, 1)
    torch.testing.assert_close(dict(weights), before, rtol=0, atol=0)


def test_the_number_of_graphs_is_bounded(device, captured, monkeypatch):
    monkeypatch.setattr(_captured, "MOST_RECORDINGS", 1)
    agent = DQN.make(backend="graphs", device=device)
    for rows in 1, 2, 1:
        for _ in range(CALLS):
            assert agent.get_action(np.zeros((rows, 5))).shape == (rows,)
    assert len(captured) == 3
    assert len(agent._cohort().backend._recorder._graphs) == 1


def test_a_users_code_and_a_reduction_over_ranks_run_every_time(device, captured):
    calls = []

    class Mine(DQN.cls):
        def preprocess_observation(self, observation):
            calls.append("preprocess")
            return super().preprocess_observation(observation)

    class Replicas:
        def average_(self, tensor):
            calls.append("average")

    mine = Mine(VECTOR, spaces.Discrete(3), backend="graphs", device=device)
    for _ in range(CALLS):
        mine.get_action(VECTOR.sample())
    replica = DQN.make(backend="graphs", device=device)
    replica._replicas = Replicas()
    DQN.practise(replica, CALLS)
    assert calls == ["preprocess"] * CALLS + ["average"] * CALLS
    assert not captured


def reads_the_loss(cohort, batch):
    (loss,) = DQN.cls._update(cohort, batch)
    return (torch.rand_like(loss) + loss[0].item(),)


def uploads(cohort, batch):
    (loss,) = DQN.cls._update(cohort, batch)
    return (torch.rand_like(loss) + torch.tensor([1.0]).to(loss.device),)


def is_rejected(cohort, batch):
    (loss,) = DQN.cls._update(cohort, batch)
    if loss.is_cuda:
        torch.cuda.set_sync_debug_mode(0)  # so that it gets past torch, to CUDA
        torch.cuda.synchronize()
    return (torch.rand_like(loss),)


def check_fallback(function, device, cause, monkeypatch):
    def run():
        _captured._given_up.clear()
        agent, results = DQN.make(backend="graphs", device=device), []
        for _ in range(2 * CALLS):
            agent._cohort().use_rows([8])
            batch = map_tree(lambda t: t.to(device), DQN.batch(agent, 1, 8))
            results += agent._cohort().call(function, batch)
        return results, snapshot(agent)

    with pytest.warns(RuntimeWarning, match=f"{function.__name__} .*{cause}.*eagerly") as said:
        torch.testing.assert_close(*with_and_without_graphs(run, monkeypatch))
    assert sum("eagerly" in str(warning.message) for warning in said) == 1
    assert gc.isenabled()


@pytest.mark.parametrize("function", [reads_the_loss, uploads])
def test_a_failed_capture_is_reported_once_and_loses_nothing(function, device, monkeypatch):
    check_fallback(function, device, "CUDA", monkeypatch)


def test_a_capture_that_cuda_rejects_leaves_the_device_as_it_was(monkeypatch):
    gpu = simulate(monkeypatch)
    gpu.rejects = True
    check_fallback(is_rejected, "cpu", "previous error", monkeypatch)
    assert (gpu.stream, gpu.sync_mode) == ("default", 0)
    assert not (gpu.generator_is_capturing or gpu.pools_in_capture)


@pytest.mark.cuda
def test_a_gpu_recovers_from_a_capture_that_cuda_rejects(monkeypatch):
    provide("graphs", "cuda", monkeypatch)
    check_fallback(is_rejected, "cuda", "capturing", monkeypatch)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    torch.cuda.empty_cache()


def test_the_stand_in_runs_no_python_and_keeps_no_memory_alive(monkeypatch):
    simulate(monkeypatch)
    total, step, calls = torch.zeros(2), [torch.ones(2)], []
    graph, _ = Recorder(total.device).capture(lambda: calls.append(len(total.add_(step[0]))))
    assert total.tolist() == [0, 0]
    graph.replay()
    step[0].fill_(5)
    graph.replay()
    assert (total.tolist(), calls) == ([6, 6], [2])
    step.clear()
    with pytest.raises(AssertionError, match="use after free"):
        graph.replay()


def test_an_agent_that_was_saved_for_a_gpu_runs_on_a_cpu(subject, device, tmp_path, monkeypatch):
    agent = subject.practise(subject.make(backend="graphs", device=device))
    agent.precision = agent._arguments["precision"] = "tf32"
    agent.save_checkpoint(tmp_path / "agent.pt")
    monkeypatch.undo()
    with pytest.warns(UserWarning, match="needs CUDA") as said:
        loaded = subject.cls.load(tmp_path / "agent.pt")
        assert_same(loaded, agent)
        assert np.isfinite(subject.value(subject.practise(loaded), observations(VECTOR, 1)))
        assert loaded._cohort().backend.name == "fused"
    assert {str(w.message).split()[0] for w in said} == {"backend='graphs'", "precision='tf32'"}


@pytest.mark.cuda
@pytest.mark.parametrize(("backend", "chosen"), [("auto", "graphs"), ("eager", "eager")])
def test_a_gpu_gets_graphs_unless_they_are_turned_off(backend, chosen):
    assert DQN.make(device="cuda", backend=backend)._cohort().backend.name == chosen
