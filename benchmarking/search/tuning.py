"""Optuna's TPE with a median pruner, over any learner."""

from collections.abc import Callable, Mapping
from typing import Any

import optuna

from benchmarking.search.ledger import Ledger

#: A trial is evaluated this many times, on this many episodes.
REPORTS, EPISODES = 4, 4
_FINALISTS, _FINAL_EPISODES = 4, 8

#: It is given settings, a seed, and `report(agent, score, episode_steps)`, which says whether to
#: go on. The agent must not change afterwards.
Learner = Callable[[dict[str, Any], int, Callable[[Any, float, float], bool]], None]


def tune(
    ledger: Ledger, space: Mapping[str, Any], defaults: Mapping[str, Any], learn: Learner
) -> dict[str, Any]:
    """As in our own searches, the defaults are tried first, and the best few play again at last.

    `space` holds ranges of `agilerl.hpo.space`, so each setting has the scale that it has there.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=ledger.seed, multivariate=True),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.enqueue_trial({name: own.position(defaults[name]) for name, own in space.items()})
    best: dict[int, tuple[float, Any]] = {}  # by trial
    reserve = 0.0

    def ranked() -> list[Any]:
        return [agent for _, agent in sorted(best.values(), key=lambda pair: -pair[0])]

    def objective(trial: optuna.Trial) -> float:
        scores: list[float] = []

        def report(agent: Any, score: float, episode_steps: float) -> bool:
            nonlocal reserve
            if score != score:
                raise optuna.TrialPruned
            trial.report(score, len(scores))
            if score >= max(scores, default=score):
                best[trial.number] = score, agent
            scores.append(score)
            ledger.note(ranked()[0])
            reserve = _FINALISTS * _FINAL_EPISODES * episode_steps
            if ledger.left - reserve < ledger.task.member_steps / REPORTS / 2:
                study.stop()
                return False
            if len(scores) < REPORTS and trial.should_prune():
                raise optuna.TrialPruned
            return len(scores) < REPORTS

        settings = {name: own.at(trial.suggest_float(name, 0, 1)) for name, own in space.items()}
        learn(settings, 1000 * ledger.seed + trial.number, report)
        return max(scores)

    study.optimize(objective)
    finalists = ranked()[:_FINALISTS]
    winner = max(finalists, key=lambda agent: ledger.play(agent, _FINAL_EPISODES, ledger.seed))
    return ledger.close(winner) | {"trials": len(study.trials)}
