"""With the real clients."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import openai
import pytest
import torch

from agilerl.algorithms import GRPO
from agilerl.coding import _engine
from agilerl.coding._demonstrations import retold
from agilerl.coding._engine import Engine, Member
from agilerl.coding._messages import Call, Chat, Message, function
from agilerl.coding._proxy import LARGEST_REQUEST, Proxy
from agilerl.coding._template import Template
from agilerl.coding._tool_calls import parse
from agilerl.errors import SettingError
from agilerl.training._coding_crew import episode_of
from tests import coders, tiny_llm
from tests.coders import CALLS, TOOL, Scripted, call, template, tokenizer

HELLO = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": TOOL}]


@pytest.fixture
def proxy():
    with closing(Proxy(Template(tokenizer()), loopback=True)) as own:
        yield own


def clients(proxy, session, key=None):
    url, options = f"http://127.0.0.1:{proxy.port}/{session.name}", {"max_retries": 0}
    options["api_key"] = key or session.token
    return (
        openai.OpenAI(base_url=f"{url}/v1", **options).chat.completions,
        anthropic.Anthropic(base_url=url, **options).messages,
    )


def sampled(segment):
    return [tokenizer().decode(segment.ids[span]) for span in segment.replies()]


@pytest.mark.parametrize("stream", [False, True])
def test_openais_client_calls_tools(proxy, stream):
    spaced = 'Look.\n<tool_call>{ "name" :"bash","arguments":{"command":"ls"} }</tool_call>'
    session = proxy.open(policy := Scripted(spaced + call("pwd"), "Done"), 9)
    client, messages = clients(proxy, session)[0], list(HELLO)

    def ask():
        options = {"model": "m", "messages": messages, "tools": TOOLS, "temperature": 0.1}
        if not stream:
            return client.create(**options)
        with client.stream(**options, stream_options={"include_usage": True}) as events:
            return events.get_final_completion()

    (choice,) = ask().choices
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Look.")
    assert [json.loads(c.function.arguments)["command"] for c in calls] == ["ls", "pwd"]
    messages += [
        choice.message,
        *({"role": "tool", "tool_call_id": c.id, "content": "x"} for c in calls),
    ]
    last = ask()
    assert (last.choices[0].finish_reason, last.usage.completion_tokens) == ("stop", 5)
    # The model goes on from its own tokens, and not from the harness's tidier copy.
    assert (
        policy.prompts[1]
        == f"{policy.prompts[0]}{spaced}{call('pwd')}</s>\n<s>t:x</s>\n<s>t:x</s>\n<s>a:"
    )
    (segment,) = session.record.segments
    assert sampled(segment) == [f"{spaced}{call('pwd')}</s>", "Done</s>"]
    assert [segment.versions[span.start] for span in segment.replies()] == [0, 1]


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_client_calls_tools(proxy, stream):
    session = proxy.open(policy := Scripted("Look." + call("ls"), "Done"), 9)
    client, messages = clients(proxy, session)[1], list(HELLO)
    tools = [{"name": "bash", "input_schema": TOOL["parameters"]}]
    options = {"model": "m", "messages": messages, "tools": tools, "system": "Be brief"}

    def ask():
        if not stream:
            return client.create(**options, max_tokens=1)
        with client.stream(**options, max_tokens=1) as events:
            return events.get_final_message()

    counted, first = client.count_tokens(**options), ask()
    text, use = first.content
    assert (first.stop_reason, text.text, use.input) == ("tool_use", "Look.", {"command": "ls"})
    assert first.usage.input_tokens == counted.input_tokens
    result = {
        "type": "tool_result",
        "tool_use_id": use.id,
        "content": [{"type": "text", "text": "x"}],
    }
    messages += [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    last = ask()
    assert (last.stop_reason, last.content[0].text) == ("end_turn", "Done")
    assert "<s>s:Be brief</s>" in policy.prompts[0] and policy.prompts[1].endswith(
        "<s>t:x</s>\n<s>a:"
    )
    assert len(session.record.segments) == 1


def test_a_rewritten_history_begins_a_segment(proxy):
    session = proxy.open(Scripted("one", "title", "two", "three", "four"), 9)

    def say(*texts):
        roles = ["user", "assistant"] * len(texts)
        session.answer(Chat(tuple(map(Message, roles, texts))))

    say("a")
    say("Name this chat")
    say("a", " one\n", "b")
    say("a", "ONE", "b")
    say("a summary", "two", "c")
    segments = session.record.segments
    assert list(map(sampled, segments)) == [
        ["one</s>", "two</s>"],
        ["title</s>"],
        ["three</s>"],
        ["four</s>"],
    ]
    again = retold(json.loads(json.dumps(session.record.transcript())), proxy.template, (1,))
    assert list(map(sampled, again.segments)) == list(map(sampled, segments))


def serving(engine, talks):
    with ThreadPoolExecutor(len(talks)) as pool:
        engine.serve(futures := [pool.submit(talk) for talk in talks])
        return [future.result() for future in futures]


@pytest.mark.parametrize("temperature", [1.0, 0.7])
def test_recorded_log_probabilities_are_the_trainers(temperature):
    own = tokenizer(CALLS, "01")
    settings = {"temperature": temperature, "max_output_tokens": 6, "max_model_len": None}
    agent = tiny_llm.moved(tiny_llm.agent(GRPO, coders.model(own), **settings))
    with closing(Proxy(Template(own), loopback=True)) as proxy:
        engine = Engine(lambda: 1)
        session = proxy.open(Member(engine, agent, True, 3), 20)

        def talk():
            client, messages, calls = clients(proxy, session)[0], list(HELLO), 0
            for turn in range(10):
                reply = client.create(model="m", messages=messages, tools=TOOLS).choices[0].message
                results = [
                    {"role": "tool", "tool_call_id": c.id, "content": "1"}
                    for c in reply.tool_calls or ()
                ]
                messages += [reply, *(results or HELLO)]
                messages = (
                    [{"role": "user", "content": "0 1"}, *messages[-1:]] if turn == 4 else messages
                )
                calls += len(results)
            return calls

        assert serving(engine, [talk])[0] >= 2
    assert [len(own.replies()) for own in session.record.segments] == [5, 5]
    episode = episode_of(session.record)
    recorded = torch.tensor([value for turn in episode for value in turn.log_probs])
    plain = torch.cat(
        [tiny_llm.plain_log_probs(agent.actor, turn, temperature) for turn in episode]
    )
    for scores in agent._score([episode], temperature=temperature), plain:
        assert (scores - recorded).abs().max() < 1e-4


def test_32_attempts_at_once_keep_their_own_tokens(proxy, monkeypatch):
    first = tiny_llm.moved(tiny_llm.agent(GRPO, coders.model(tokenizer()), max_output_tokens=5))
    agents, sizes, fulfil = [first, tiny_llm.moved(first.clone(1), seed=2)], [], _engine.fulfil
    monkeypatch.setattr(_engine, "fulfil", lambda asked: sizes.append(len(asked)) or fulfil(asked))

    def records(numbers):
        engine = Engine(lambda: len(proxy.sessions))

        def talk(n, session):
            path, messages = ("chat/completions", "messages")[n % 3 == 0], []
            for turn in range(3):
                messages.append({"role": "user", "content": f"attempt {n} turn {turn}"})
                answer = post(proxy, session, path, json.dumps({"messages": messages}))[1]
                said = answer.get("content") or answer["choices"][0]["message"]["content"]
                messages.append({"role": "assistant", "content": said})
            session.close()
            return session.record.segments

        sessions = {n: proxy.open(Member(engine, agents[n % 2], True, n), 9) for n in numbers}
        return serving(engine, [lambda pair=pair: talk(*pair) for pair in sessions.items()])

    together = records(range(32))
    assert max(sizes) > 8
    for n, (own,) in enumerate(together):
        text, ((alone,),) = tokenizer().decode(own.ids), records([n])
        assert text.count("attempt") == text.count(f"attempt {n} turn") == 3
        assert (own.ids, own.mask) == (alone.ids, alone.mask)
        assert own.log_probs == pytest.approx(alone.log_probs, abs=1e-4)


def post(proxy, session, path, body):
    with closing(http.client.HTTPConnection("127.0.0.1", proxy.port)) as connection:
        connection.request("POST", f"/{session.name}/v1/{path}", body, {"x-api-key": session.token})
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.mark.parametrize("path", ["chat/completions", "messages"])
def test_a_bad_request_gets_the_apis_error_and_the_proxy_goes_on(proxy, path):
    session = proxy.open(Scripted("fine"), 9)
    bodies = [
        *("{", "[]", "[" * 100_000, b"\xff", "{}", '{"messages": []}', '{"messages": [3]}'),
        json.dumps({"messages": [{"role": "king", "content": "x"}]}),
        json.dumps({"messages": [{"role": "user", "content": [{"type": "image"}]}]}),
        json.dumps({"messages": HELLO, "tools": [{}]}),
        json.dumps({"messages": HELLO, "stream": "yes"}),
        " " * (LARGEST_REQUEST + 1),
    ]
    for body in bodies:
        status, answer = post(proxy, session, path, body)
        is_large = len(body) > LARGEST_REQUEST
        assert status == (413 if is_large else 400), body[:50]
        kind = "request_too_large" if is_large and path == "messages" else "invalid_request_error"
        assert answer["error"]["type"] == kind and answer["error"]["message"]
        assert answer.keys() == ({"type", "error"} if path == "messages" else {"error"})
    assert post(proxy, session, "responses", "{}")[0] == 404
    assert post(proxy, session, path, json.dumps({"messages": HELLO}))[0] == 200
    assert session.record.turns == 1


def test_an_attempt_takes_only_its_own_key(proxy):
    own, other = (proxy.open(Scripted("x"), 9) for _ in range(2))
    options = {"model": "m", "messages": HELLO, "max_tokens": 9}
    for key in other.token, own.token:
        for library, client in zip((openai, anthropic), clients(proxy, own, key), strict=True):
            with pytest.raises(library.AuthenticationError):
                client.create(**options)
        own.close()
    assert own.record.turns == other.record.turns == 0


def test_turns_and_context_are_limited(proxy):
    short, narrow = proxy.open(Scripted("x"), 1), proxy.open(Scripted("x", room=3), 9)
    clients(proxy, short)[0].create(model="m", messages=HELLO)
    for session, ending, code in (
        (short, "max_turns", None),
        (narrow, "overlong", "context_length_exceeded"),
    ):
        with pytest.raises(openai.BadRequestError) as error:
            clients(proxy, session)[0].create(model="m", messages=HELLO)
        assert (session.ending, error.value.code) == (ending, code)


def test_the_parser_is_found_from_the_template():
    elements = (
        "<tool_call>\n<function={{ c.function.name }}>\n"
        "{% for k, v in c.function.arguments.items() %}"
        "<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
    )
    bare = "{{ {'name': c.function.name, 'parameters': c.function.arguments} | tojson }}"
    chats = template(), template(elements), template(bare), tiny_llm.TEMPLATE
    found = [Template(tokenizer(chat=chat)).parser for chat in chats]
    assert found == ["hermes", "qwen3-coder", "llama3-json", None]
    with pytest.raises(SettingError, match=r"llama3-json does not fit.* hermes"):
        Template(tokenizer(), "llama3-json")


def test_arguments_get_their_types_and_a_broken_call_stays_text():
    tools = [function("f", "", {"properties": {"n": {"type": "integer"}, "s": {"type": "string"}}})]
    values = "<parameter=n>\n3\n</parameter><parameter=s>4</parameter>"
    text = f"<tool_call><function=f>{values}</function></tool_call>"
    assert parse(text, "qwen3-coder", tools).calls == (Call("f", {"n": 3, "s": "4"}),)
    for broken in '{"name": "f"', '{"name": "f", "arguments": {"n": NaN}}', "[]":
        text = f"<tool_call>{broken}</tool_call>"
        assert parse(text, "hermes", tools) == Message("assistant", text)
