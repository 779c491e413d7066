"""One rank's failure, as the other ranks are told of it."""

from typing import NamedTuple, Self

from agilerl.errors import (
    CheckpointError,
    MissingExtraError,
    RankError,
    SettingError,
)

_BAD_INPUT = {kind.__name__: kind for kind in (SettingError, CheckpointError, MissingExtraError)}


class Failure(NamedTuple):
    rank: int
    message: str
    kind: str = RankError.__name__

    @classmethod
    def of(cls, error: BaseException, rank: int) -> Self:
        for name, kind in _BAD_INPUT.items():
            if isinstance(error, kind):
                return cls(rank, str(error), name)
        what = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
        return cls(
            rank, "\n".join([f"Rank {rank} raised {what}", *getattr(error, "__notes__", ())])
        )

    def error(self) -> Exception:
        """Bad input is the same error on every rank. Anything else is a `RankError`."""
        if self.kind not in _BAD_INPUT:
            return RankError(self.message)
        error = _BAD_INPUT[self.kind](self.message)
        error.add_note(f"Rank {self.rank} met this error.")
        return error
