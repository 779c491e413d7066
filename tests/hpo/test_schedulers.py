"""Schedulers without networks."""

import numpy as np
import pytest

from agilerl.errors import SettingError
from agilerl.hpo._plan import Plan
from agilerl.hpo._racing import Race, interval
from agilerl.hpo.multi_frequency import MultiFrequencySelection
from agilerl.hpo.schedulers import (
    MFPBT,
    PB2,
    PBT,
    SCHEDULERS,
    Contest,
    Funnel,
    Halving,
    Member,
    RandomSearch,
    Replay,
    Round,
)
from agilerl.hpo.schedulers._pb2 import _Process
from agilerl.hpo.space import Range, SearchSpace
from agilerl.training._manifest import SCHEDULER_NAMES
from agilerl.training._search import Search

SPACE = SearchSpace(x=Range(0, 1))


def round_of(fitness, ages=None, **facts):
    members = [
        Member(slot, 10 + slot, [own], {"x": slot / 20}, age=(ages or {}).get(slot))
        for slot, own in enumerate(fitness)
    ]
    return Round(members, space=SPACE, rng=np.random.default_rng(0), **facts)


def parents(scheduler, round):
    return [child.parent for child in scheduler.plan(round)]


def test_the_manifest_knows_every_name():
    assert set(SCHEDULER_NAMES) == {"tournament", *SCHEDULERS}


def test_pbt_replaces_the_worst_quarter_with_changed_copies_of_the_best():
    children = PBT().plan(round_of([5, 0, 9, 4, 1, 8, 3, 2]))
    assert [slot for slot, child in enumerate(children) if child.index is None] == [1, 4]
    for slot, child in enumerate(children):
        if slot in (1, 4):
            assert child.parent in (2, 5) and child.mutate and "x" in child.settings
        else:
            assert (child.parent, child.settings, child.mutate) == (slot, {}, False)


@pytest.mark.parametrize("kind", [PBT, PB2])
def test_grace_shields_a_changed_member_unless_it_diverged(kind):
    assert parents(kind(grace=1), round_of([3, 2, 1, 0], {3: 1})) == [0, 1, 2, 3]
    assert parents(kind(grace=1), round_of([3, 2, 1, 0], {3: 2})) == [0, 1, 2, 0]
    assert parents(kind(grace=1), round_of([np.nan, 2, np.nan, np.nan], {3: 1})) == [1] * 4
    assert parents(kind(), round_of([np.nan] * 4)) == [0, 1, 2, 3]


def test_on_a_plateau_a_member_keeps_its_weights_and_tries_other_settings():
    *kept, last = PBT().plan(round_of([1, 1, 1, 1]))
    assert last.parent == 3 and last.settings and not any(child.settings for child in kept)


def test_halving_cuts_at_an_eighth_a_quarter_and_a_half():
    sizes = [len(Halving().plan(round_of(range(8), progress=n / 16))) for n in (1, 2, 3, 4, 7, 8)]
    assert sizes == [8, 4, 4, 2, 2, 1]
    assert parents(Halving(3, 2), round_of([4, 9, 1, 7, 0, 3], progress=0.4)) == [1, 3]


@pytest.mark.parametrize(
    ("members", "generations", "options", "sizes"),
    [
        (8, 16, {}, [8, 4, 4, 2, 2, 2, 2, 2] + [1] * 8),
        (8, 20, {}, [8, 4, 4, 4, 2, 2, 2, 2, 2, 2] + [1] * 10),
        (8, 8, {"survivors": 2}, [8, 4, 4, 4, 2, 2, 2, 2]),
        (11, 6, {}, [11, 6, 3, 2, 1, 1]),
    ],
)
def test_a_funnel_narrows_at_the_nearest_generations(members, generations, options, sizes):
    own = [members]
    for n in range(1, generations):
        round = round_of(range(own[-1]), generation=n, progress=n / generations)
        own.append(len(Funnel(**options).plan(round)))
    assert own == sizes


def test_a_funnel_keeps_the_best_at_a_cut_and_evolves_between_cuts():
    at_a_cut = round_of([5, np.nan, 9, 4], generation=3, progress=3 / 16)
    assert Funnel().plan(at_a_cut) == [at_a_cut.members[slot].keep() for slot in (0, 2)]
    assert Funnel().contests(at_a_cut) == [Contest(range(4), 2)]
    copy, kept = Funnel().plan(round_of([5, 9], generation=4, progress=4 / 16))
    assert (copy.parent, copy.index, copy.mutate, kept.index) == (1, None, True, 11)
    alone = round_of([5], generation=9, progress=9 / 16)
    assert Funnel().plan(alone) == [alone.members[0].keep()] and not Funnel().contests(alone)


def test_mf_pbt_waits_for_a_slow_turn_and_moves_settings_only_from_slow_to_fast():
    scheduler = MFPBT(evolution_frequency_ratios=[1, 3])
    children = scheduler.plan(round_of([1, 2, 3, 4, 9, 0, 0, 0], generation=2))
    assert [child.parent for child in children] == [3, 3, 4, 3, 4, 5, 6, 7]
    assert (children[2].settings, children[2].mutate) == ({}, False)
    children = scheduler.plan(round_of([6, 7, 8, 9, 4, 3, 2, 1], generation=3))
    assert [child.parent for child in children] == [3, 3, 2, 3, 4, 3, 4, 4]
    assert children[5].settings == {"x": 4 / 20}


@pytest.mark.parametrize(
    ("arguments", "brackets"),
    [((6,), (1, 0, 1, 1)), ((10,), (1, 0, 1, 3)), ((14,), (2, 0, 2, 3)), ((12, 3), (1, 0, 1, 2))],
)
def test_the_brackets_are_agilerls(arguments, brackets):
    assert MultiFrequencySelection(*arguments).bracket_sizes == brackets


def test_a_gaussian_process_by_hand():
    process = _Process(np.array([[0.0, 0.5]]), np.array([3.0]), 1.0, 0.75, 0.5)
    mean, deviation = process.predict(np.array([[2.0, 1.5]]))
    covariance = np.exp(-0.5) * 0.25
    assert (mean[0], deviation[0]) == pytest.approx(
        (2 * covariance, (1 - covariance**2 / 1.5) ** 0.5)
    )


def climbed(scheduler, seed):
    """A member gains most at an x that falls from 0.9 to 0.1, so no fixed x does well."""
    rng, memory = np.random.default_rng(seed), {}
    starts = scheduler.start({"x": 0.5}, 8, SPACE, rng)
    members = [Member(slot, slot, [], own) for slot, own in enumerate(starts)]
    for generation, ideal in enumerate(np.linspace(0.9, 0.1, 30), start=1):
        for member in members:
            gain = np.exp(-(((member.settings["x"] - ideal) / 0.2) ** 2))
            member.history.append((member.history or [0])[-1] + gain)
        round = Round(members, generation, generation / 30, SPACE, rng, memory)
        plan = Plan.of(scheduler.plan(round), round, 8)
        members = [
            Member(slot, child.index, list(parent.history), parent.settings | child.settings)
            for slot, child in enumerate(plan.children)
            for parent in [members[child.parent]]
        ]
    return max(member.fitness for member in members)


@pytest.mark.parametrize("kind", [PBT, PB2, MFPBT])
def test_a_moving_best_setting_is_followed(kind):
    evolved, fixed = (
        np.mean([climbed(k(), seed) for seed in range(3)]) for k in (kind, RandomSearch)
    )
    assert fixed < 13 and evolved > 19


def test_a_replay_gives_the_stage_that_has_begun():
    schedule = [{"steps": 0, "settings": {"x": 0.1}}, {"steps": 50, "settings": {"x": 0.7}}]
    rounds = (Round([Member(0, 0, [0], {"x": 0.1}, steps)]) for steps in (49, 50))
    assert [Replay(schedule).plan(round)[0].settings for round in rounds] == [{}, {"x": 0.7}]


def test_an_index_is_never_used_twice():
    round = round_of([1, 2], memory={"last_index": 20})
    first, second = round.members
    plan = Plan.of([second.keep(), second.keep(), first.copy()], round, 3)
    assert [child.index for child in plan.children] == [11, 21, 22] and plan.elite == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PBT().check(1, SPACE), "at least 2, not 1"),
        (lambda: MFPBT().check(4, SPACE), "at least 6, not 4"),
        (lambda: MFPBT().check(7, SPACE), "multiple of 2"),
        (lambda: MFPBT(n_winners=3).check(8, SPACE), "at least one loser"),
        (lambda: MFPBT(2, [2, 2]), "2 rising numbers"),
        (lambda: Halving(survivors=4).check(4, SPACE), "above its 4 survivors"),
        (lambda: Funnel(survivors=20).check(8, SPACE), "above its 20 survivors"),
        (lambda: PB2().check(4, SearchSpace()), "at least one setting"),
        (lambda: PBT(fraction=0.9), "at most 0.5"),
        (lambda: Replay([{"steps": 5, "settings": {}}]), "rise from 0"),
        (lambda: round_of([1]).replace({10: None}), "slots, not 10"),
        (lambda: Search(PBT()), "needs a `mutation`"),
        (lambda: Search("pbt"), "needs select"),
        (lambda: Plan.of(None, round_of([1]), 1), "returns a list"),
        (lambda: Plan.of([], round_of([1]), 1), "1 to 1 members, not 0"),
        (lambda: round_of([1]).members[0].copy({"y": 1}), "Unknown searched setting 'y'"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(SettingError, match=message):
        make()


def raced(returns, more):
    race, calls = Race(dict(enumerate(map(np.array, returns))), dict.fromkeys(range(4), 0)), []

    def play(slots, count):
        calls.append((slots, count))
        return {slot: np.full(count, more[slot]) for slot in slots}

    race.run([Contest(range(len(returns)), 1)], play, doublings=1)
    return race, calls


def test_only_those_near_the_cut_play_on():
    race, calls = raced([[12, 8], [7, 11], [1, 2], [np.nan]], {0: 5, 1: 9})
    assert calls == [([0, 1], 2)] and race.standing(1) > race.standing(0)


def test_luck_that_members_share_makes_no_decision_close():
    assert raced([[101, 1], [100, 0]], {})[1] == []
    assert raced([[500, 500], [500, 500]], {})[1] == []


def test_hard_extra_episodes_do_not_put_the_racers_behind_the_rest():
    race, _ = raced([[12, 8], [7, 11], [6, 2]], {0: -100, 1: -100})
    assert [race.standing(slot) for slot in range(3)] == [9.75, 9.25, 4]


def test_an_interval_covers_the_true_mean():
    samples = np.random.default_rng(0).normal(size=(200, 32))
    assert 0.9 < np.mean([low < 0 < high for low, high in map(interval, samples)]) < 0.99
