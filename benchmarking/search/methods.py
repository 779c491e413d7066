"""The methods under comparison. Each takes a ledger, and returns its account."""

import json
from collections.abc import Callable
from typing import Any

from agilerl import work
from agilerl.training._manifest import Dimension
from agilerl.training._request import request
from agilerl.training._resolve import resolve
from benchmarking.libraries import SB3_WITH_OPTUNA
from benchmarking.search import tuning
from benchmarking.search.evolving import spend, train
from benchmarking.search.ledger import Ledger
from benchmarking.search.tasks import MEMBERS, Task

Account = dict[str, Any]
#: A funnel trains for 2.1 times its last member's steps. This leaves a fifth more for evaluation.
_FUNNEL_COST = 2.5
_README_ODDS = {"no_mut": 0.4, "arch_mut": 0.2, "new_layer": 0.2, "params_mut": 0.2, "act_mut": 0}


def default_space(task: Task) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest's ranges that every method searches, and the default of each setting."""
    asked = {"environment.name": task.env, "search.scheduler": "random"}
    manifest = resolve(request(task.algorithm, asked))
    ranges = {name: own.model_dump() for name, own in manifest.search.space.items()}
    defaults = {name: manifest.algorithm.settings[name] for name in ranges}
    for name, own in ranges.items():
        own["integer"] = isinstance(defaults[name], int)
    return ranges, defaults


def default(ledger: Ledger, sections: dict[str, Any] | None = None) -> Account:
    steps = int(ledger.task.budget / _FUNNEL_COST)
    return spend(ledger, {"training": {"max_steps": steps}} | (sections or {}))


def pbt(ledger: Ledger) -> Account:
    return spend(ledger, {"training": {"pop_size": MEMBERS}})


def bad_start(ledger: Ledger) -> Account:
    """The default, from layers of 8 units and rates that are 30 times too high or too low."""
    factor = 30 if ledger.seed % 2 else 1 / 30
    defaults = default_space(ledger.task)[1]
    layers = {"hidden_size": [8]}
    sections = {
        "algorithm": {k: own * factor for k, own in defaults.items() if k.startswith("lr")},
        "network": {"latent_dim": 8, "encoder_config": layers, "head_config": layers},
    }
    return default(ledger, sections)


def one_run(ledger: Ledger) -> Account:
    sections = {"training": {"pop_size": 1}}
    result = train(ledger.task, ledger.seed, sections, lambda _: None)
    return ledger.close(result.best)


def one_long_run(ledger: Ledger) -> Account:
    budget = ledger.task.budget
    training = {"pop_size": 1, "max_steps": budget, "evo_steps": budget // 16, "eval_envs": 4}
    return spend(ledger, {"training": training})


def random_search(ledger: Ledger) -> Account:
    """It decides nothing on the way, so it is seldom evaluated."""
    training = {"pop_size": MEMBERS, "evo_steps": ledger.task.member_steps // 3}
    search = {"scheduler": "random"}
    return spend(ledger, {"search": search, "training": training})


def tournament(ledger: Ledger) -> Account:
    """It has no racing, so it plays as many episodes as a report to Optuna does."""
    ranges = default_space(ledger.task)[0]
    mutation = {
        "probabilities": _README_ODDS | {"rl_hp_mut": 0.2},
        "mutation_sd": 0.1,
        "rl_hp_selection": {k: {"min": own["min"], "max": own["max"]} for k, own in ranges.items()},
    }
    sections = {
        "selection_strategy": {"tournament_size": 2, "elitism": True},
        "mutation": mutation,
        "training": {"pop_size": MEMBERS, "eval_envs": tuning.EPISODES},
    }
    return spend(ledger, sections)


def optuna(ledger: Ledger) -> Account:
    task, (ranges, defaults) = ledger.task, default_space(ledger.task)
    every = task.member_steps // tuning.REPORTS
    training = {"pop_size": 1, "evo_steps": every, "eval_envs": tuning.EPISODES}

    def learn(settings: dict[str, Any], seed: int, report: Any) -> None:
        before = work.counters.copy()

        def after(generation: Any) -> None:
            used, agent = work.counters - before, generation.population[0].clone()
            if not report(agent, generation.fitness[0], used["eval_steps"] / used["eval_episodes"]):
                generation.stop()

        train(task, seed, {"algorithm": settings, "training": training}, after)

    space = {name: Dimension(**own).build() for name, own in ranges.items()}
    return tuning.tune(ledger, space, defaults, learn)


def optuna_sb3(ledger: Ledger) -> Account:
    """In the peer's own environment, where it keeps a ledger of its own."""
    SB3_WITH_OPTUNA.install()
    job = ledger.task.name, ledger.seed, json.dumps(default_space(ledger.task))
    return json.loads(SB3_WITH_OPTUNA.run("benchmarking.search.sb3", *job).splitlines()[-1])


METHODS: dict[str, Callable[[Ledger], Account]] = {
    "default": default,
    "pbt": pbt,
    "random": random_search,
    "tournament": tournament,
    "optuna": optuna,
    "one-run": one_run,
    "one-long-run": one_long_run,
    "bad-start": bad_start,
    "optuna-sb3": optuna_sb3,
}
