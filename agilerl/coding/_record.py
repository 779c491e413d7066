"""What the model saw and said in one attempt, token for token."""

from dataclasses import dataclass, field

from agilerl.coding._messages import Chat, Json, Message
from agilerl.coding._template import Ids, Template


@dataclass
class Segment:
    """One row of tokens, each sampled after exactly those before it."""

    ids: list[int] = field(default_factory=list)
    #: Each of these has an entry for each token. That of a prompt's is false, or None.
    mask: list[bool] = field(default_factory=list)
    log_probs: list[float | None] = field(default_factory=list)
    versions: list[int | None] = field(default_factory=list)
    chat: Chat | None = None  # with the last reply

    def replies(self) -> list[slice]:
        edges = [
            n for n, own in enumerate([*self.mask, False]) if own != (n > 0 and self.mask[n - 1])
        ]
        return list(map(slice, edges[::2], edges[1::2]))


@dataclass(frozen=True)
class Prompt:
    chat: Chat
    ids: Ids
    continues: Segment | None


class Record:
    """A request goes on from a segment if it repeats that one's messages, and adds to them.

    Only the additions are then tokenised. Any other request, as after a compaction, begins a new
    segment, and the older ones are still learned from.
    """

    def __init__(self, template: Template) -> None:
        self.template, self.segments, self.turns = template, list[Segment](), 0

    def prompt(self, chat: Chat) -> Prompt:
        for own in reversed(self.segments):
            assert own.chat is not None
            count = len(own.chat.messages)
            repeats = map(_is_same, chat.messages, own.chat.messages)
            is_longer = chat.tools == own.chat.tools and len(chat.messages) > count and all(repeats)
            if is_longer and (added := self.template.after_reply(chat, count - 1, own.ids[-1])):
                return Prompt(chat, (*own.ids, *added), own)
        return Prompt(chat, self.template.prompt(chat), None)

    def add(
        self, prompt: Prompt, reply: Message, ids: Ids, log_probs: list[float] | None, version: int
    ) -> None:
        own = prompt.continues
        if own is None or tuple(own.ids) != prompt.ids[: len(own.ids)]:  # a rival has gone on
            self.segments.append(own := Segment())
        given = len(prompt.ids) - len(own.ids)
        own.ids[:] = *prompt.ids, *ids
        own.mask += [False] * given + [True] * len(ids)
        own.log_probs += [None] * given
        own.log_probs += log_probs or [None] * len(ids)
        own.versions += [*[None] * given, *[version] * len(ids)]
        known = own.chat.messages if own.chat else ()  # as they were said, and not as echoed
        own.chat = Chat((*known, *prompt.chat.messages[len(known) :], reply), prompt.chat.tools)
        self.turns += 1

    def transcript(self) -> list[Json]:
        """Each segment's conversation. Its last `replies` replies were sampled in it."""
        return [
            {
                "messages": [message.plain() for message in own.chat.messages],
                "tools": list(own.chat.tools),
                "replies": len(own.replies()),
            }
            for own in self.segments
            if own.chat is not None
        ]


def _is_same(given: Message, known: Message) -> bool:
    return given.is_echo_of(known) if known.role == "assistant" else given == known
