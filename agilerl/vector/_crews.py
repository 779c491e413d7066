"""A pool's blocks of lanes: one in this process, or one in each of several workers."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from agilerl.vector._block import Block
from agilerl.vector._board import Board, Layout
from agilerl.vector._recipe import Recipe
from agilerl.vector._workers import Workers


class Crew(ABC):
    """Calls a method of every `Block`, and gives a list of the results."""

    @abstractmethod
    def start(self, method: str, *args: Any) -> None: ...

    @abstractmethod
    def finish(self) -> list[Any]: ...

    def call(self, method: str, *args: Any) -> list[Any]:
        self.start(method, *args)
        return self.finish()

    @abstractmethod
    def call_with_board(self, layout: Layout, method: str, *args: Any) -> Board:
        """Make a board that every block sees, and give it to `method` as its first argument."""

    @abstractmethod
    def close(self) -> None: ...


class LocalCrew(Crew):
    def __init__(self, recipe: Recipe) -> None:
        self._block = Block(recipe)

    def start(self, method: str, *args: Any) -> None:
        self._started = partial(getattr(self._block, method), *args)

    def finish(self) -> list[Any]:
        return [self._started()]

    def call_with_board(self, layout: Layout, method: str, *args: Any) -> Board:
        board = Board(layout, bytearray(layout.size()))
        self.call(method, board, *args)
        return board

    def close(self) -> None:
        self._block.close()


class WorkerCrew(Crew):
    def __init__(self, recipe: Recipe, count: int, seed: int) -> None:
        makers = [partial(_WorkerBlock, recipe, number, count) for number in range(count)]
        self._workers = Workers(makers, seed)

    def start(self, method: str, *args: Any) -> None:
        self._workers.start(method, *args)

    def finish(self) -> list[Any]:
        return self._workers.finish()

    def call_with_board(self, layout: Layout, method: str, *args: Any) -> Board:
        memory = self._workers.start_sharing(layout.size(), "with_board", layout, method, *args)
        self.finish()
        return Board(layout, memory)

    def close(self) -> None:
        self._workers.close()


class _WorkerBlock(Block):
    def with_board(self, memory: Any, layout: Layout, method: str, *args: Any) -> None:
        getattr(self, method)(Board(layout, memory), *args)
