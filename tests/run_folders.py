"""Run folders that are written without training."""

from agilerl.runs._folder import RunFolder
from agilerl.runs._pulse import Pulse
from agilerl.runs.records import Birth, GenerationRecord, MemberRecord

NETWORK = {"latent_dim": 8, "encoder_config": {"hidden_size": [16, 4]}, "head_config": {}}


def record(generation, fitnesses, best=None, alike=False):
    members = [
        MemberRecord(
            index=index,
            fitness=fitness,
            score=fitness / 2,
            steps=100 * generation,
            mutation=None,
            hyperparameters={"lr": 0.001 * (1 if alike else index + 1)},
            parameters=42,
            losses={"loss": 1 / generation},
            network=NETWORK,
        )
        for index, fitness in enumerate(fitnesses)
    ]
    births = [Birth(0, 0, None), Birth(1, 0, "add_node")][: len(members)]
    steps, best = 100 * generation, max(fitnesses) if best is None else best
    return GenerationRecord(
        generation, steps, len(members) * steps, 2.0, 100.0, best, members, births
    )


def begun(path, fitnesses, env="Maze-v0", seed=0, alike=False, max_steps=1000, **settings):
    """A run that is still open, with a generation for each row of `fitnesses`, and its pulse."""
    manifest = {
        "algorithm": {"name": "PPO", **settings},
        "environment": {"name": env},
        "training": {"max_steps": max_steps, "seed": seed},
    }
    folder, best = RunFolder.create(path, manifest), float("-inf")
    (pulse := Pulse(folder.path)).start(0, max_steps)
    for generation, row in enumerate(fitnesses, start=1):
        folder.append(record(generation, row, best := max(best, *row), alike))
    return folder, pulse


def finished(path, fitnesses=((1, 2), (3, 4)), **options):
    folder, pulse = begun(path, fitnesses, max_steps=100 * len(fitnesses), **options)
    pulse.ended("max_steps")
    folder.close()
    return folder.path
