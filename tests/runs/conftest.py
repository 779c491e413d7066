import pytest

from agilerl.runs.records import Birth, GenerationRecord, MemberRecord


@pytest.fixture
def make_record():
    def make(generation=1, fitness=(9.0, 21.5), mutation="lr"):
        members = [
            MemberRecord(
                index=index,
                fitness=value,
                score=None if index else 12.0,
                steps=100 * generation,
                mutation=mutation,
                hyperparameters={"lr": 0.001 * (index + 1), "batch_size": 64},
                parameters=4610,
                losses={"loss": 0.5, "entropy": 0.25 * (index + 1)},
            )
            for index, value in enumerate(fitness)
        ]
        return GenerationRecord(
            generation=generation,
            steps=100 * generation,
            total_steps=100 * generation * len(members),
            seconds=0.5,
            steps_per_second=400.0,
            best_fitness=21.5,
            members=members,
            births=[Birth(1, 1, None), Birth(generation + 1, 0, mutation)],
            action_shares=[0.25, 0.75],
        )

    return make
