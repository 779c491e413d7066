"""A tiny random model that can act as a coding agent, since whole commands are single tokens."""

import functools
import json
import shutil
import string
from concurrent.futures import Future

import pytest

from agilerl.coding._session import Sampled

END = 1
needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs Bubblewrap")
AS_JSON = "{{ {'name': c.function.name, 'arguments': c.function.arguments} | tojson }}"
HERMES = f"<tool_call>{AS_JSON}</tool_call>"
TOOL = {
    "name": "bash",
    "description": "Runs a command.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
}


def template(call=HERMES):
    return (
        "{% if tools %}<s>tools:{{ tools | tojson }}</s>\n{% endif %}"
        "{% for m in messages %}<s>{{ m.role[0] }}:{{ m.content }}"
        "{% for c in m.tool_calls %}" + call + "{% endfor %}</s>\n{% endfor %}"
        "{% if add_generation_prompt %}<s>a:{% endif %}"
    )


def call(command):
    return (
        f"<tool_call>{json.dumps({'name': 'bash', 'arguments': {'command': command}})}</tool_call>"
    )


def block(command):
    return f"```bash\n{command}\n```"


BLOCKS = (block("echo a > out"), block("echo b > out"), "Done.")
CALLS = (call("echo a > out"), call("echo b > out"))


@functools.cache
def tokenizer(words=(), characters=string.printable, chat=template()):  # noqa: B008
    """A token for each of these. Any run of other characters is one token."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    tokens = {t: n for n, t in enumerate(["<pad>", "</s>", "<s>", "¿", *characters])}
    inner = Tokenizer(models.BPE(tokens, [], unk_token="¿", fuse_unk=True))
    inner.decoder = decoders.Fuse()
    specials = {"pad_token": "<pad>", "eos_token": "</s>", "extra_special_tokens": ["<s>"]}
    own = PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=chat, **specials)
    own.add_tokens(list(words))
    return own


def model(own):
    from tests import tiny_llm

    return tiny_llm.model(vocab_size=len(own), max_position_embeddings=4096, initializer_range=0.1)


def saved(folder, words=BLOCKS, characters="012", **options):
    own = tokenizer(words, characters, **options)
    own.save_pretrained(folder)
    model(own).save_pretrained(folder)
    return str(folder)


class Scripted:
    """A policy that says these texts in turn, and then the last one again."""

    end_ids = (END,)

    def __init__(self, *texts, room=10**6):
        self.texts, self.room, self.prompts = texts, room, []

    def has_room(self, prompt):
        return prompt < self.room

    def ask(self, prompt, turn):
        self.prompts.append(tokenizer().decode(prompt))
        ids = (*tokenizer().encode(self.texts[min(turn, len(self.texts) - 1)]), END)
        (future := Future()).set_result(Sampled(ids, [-1.0] * len(ids), turn))
        return future
