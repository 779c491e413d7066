"""The interface through which the generation loop tells the world about a run."""

from typing import Protocol

from agilerl.runs.records import GenerationRecord


class Reporter(Protocol):
    """A mirror of a run, such as the console or a tracker. All steps count per member."""

    def start(self, steps: int, max_steps: int) -> None:
        """Training begins, at `steps` above zero if the run was resumed."""

    def advance(self, steps: int) -> None:
        """The members have taken `steps` steps so far. Called often, so it must be cheap."""

    def note(self, message: str) -> None:
        """Something that the user should know, such as which back end runs."""

    def generation(self, record: GenerationRecord) -> None:
        """A generation has ended."""

    def close(self) -> None:
        """The run has ended, well or not. Always called, even if `start` was not."""
