"""Successful attempts to start from: the tasks' own solutions, or those that a run has recorded."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from agilerl.coding._messages import Chat, Json, Message
from agilerl.coding._record import Record
from agilerl.coding._session import Sampled
from agilerl.coding._task_file import read_text
from agilerl.coding._tasks import Task
from agilerl.coding._template import Ids, Template

_ANY = Chat((Message("user", "Go on."),))


@dataclass
class Oracle:
    """A policy for the shell harness, which runs a task's solution and says that it is done."""

    end_ids: Ids
    replies: list[Ids]

    @classmethod
    def of(cls, task: Task, template: Template, end_ids: Ids) -> "Oracle":
        assert task.solution is not None
        lines = read_text(task.solution).strip().split("\n")
        code = "\n".join(lines[lines[0].startswith("#!") :]).strip()
        replies = (Message("assistant", text) for text in (f"```bash\n{code}\n```", "Done."))
        return cls(
            end_ids, [template.written(_ANY, own, end_ids) or end_ids[:1] for own in replies]
        )

    def has_room(self, prompt: int) -> bool:
        return True

    def ask(self, prompt: Ids, turn: int) -> Future[Sampled]:
        (future := Future[Sampled]()).set_result(Sampled(self.replies[min(turn, 1)], None, 0))
        return future


def retold(transcript: list[Json], template: Template, end_ids: Ids) -> Record:
    """A transcript in this model's tokens, though another model may have made it."""
    record = Record(template)
    for segment in transcript:
        for chat, reply in _exchanges(segment):
            if ids := template.written(chat, reply, end_ids):
                record.add(record.prompt(chat), reply, ids, None, 0)
    return record


def _exchanges(segment: Json) -> Iterator[tuple[Chat, Message]]:
    messages = tuple(map(Message.from_plain, segment["messages"]))
    places = [n for n, message in enumerate(messages) if message.role == "assistant"]
    for place in places[-segment["replies"] :]:
        yield Chat(messages[:place], tuple(segment["tools"])), messages[place]
