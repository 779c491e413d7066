"""SmolLM2-135M-Instruct as a coding agent: learning, agreement, and asynchronous attempts."""

import json
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarking.families.measure import Measure, Result, verdict
from benchmarking.families.studies.llm import MODEL
from benchmarking.libraries import OURS, ROOT
from benchmarking.pages import markdown_table
from benchmarking.tasks.shell import write_tasks

PAGE = ROOT / "docs" / "coding-results.md"
SEEDS = (1,)


def _train(folder: Path, held_out: int, tasks: dict[str, Any], **settings: Any) -> Any:
    import agilerl

    sources = {"source": write_tasks(folder, "train", 16)}
    sources["eval_source"] = write_tasks(folder, "held-out", 5)
    sections = {"algorithm": "grpo", "tasks": sources | tasks, "training": {"eval_steps": held_out}}
    usual = {"model": MODEL, "population": 1, "max_turns": 2, "max_output_tokens": 24}
    return agilerl.evolve(sections, run_dir=folder / "run", verbose=False, **usual | settings)


def _attempts(result: Any) -> list[dict[str, Any]]:
    return list(map(json.loads, (result.run_dir / "attempts.jsonl").read_text().splitlines()))


def learn(steps: int, warm_epochs: int, **settings: Any) -> Result:
    started = time.perf_counter()
    warm = {"warm_start": "solutions", "warm_tasks": 10, "warm_epochs": warm_epochs}
    with tempfile.TemporaryDirectory() as folder:
        rows = _attempts(_train(Path(folder), 50, warm, steps=steps, evo_steps=10, **settings))
    held: dict[int, list[float]] = {}
    for row in (row for row in rows if row["phase"] == "held-out"):
        held.setdefault(row["step"], []).append(row["reward"])
    return {
        "solved": [[step, int(sum(own)), len(own)] for step, own in held.items()],
        "gained_and_lost": [
            sum(
                after - before == change for before, after in zip(held[0], held[steps], strict=True)
            )
            for change in (1, -1)
        ],
        "mean_tokens": round(fmean(row["tokens"] for row in rows)),
        "most_tokens": max(row["tokens"] for row in rows),
        "minutes": round((time.perf_counter() - started) / 60, 1),
    }


def agreement(turns: int, attempts: int) -> Result:
    """With tools, which the model's own template lacks, and a compaction halfway."""
    from concurrent.futures import ThreadPoolExecutor
    from contextlib import closing

    import openai
    import torch

    from agilerl.coding._engine import Engine, Member
    from agilerl.coding._proxy import Proxy
    from agilerl.coding._template import Template
    from agilerl.llm._episodes import Turn
    from agilerl.training._coding_crew import episode_of
    from benchmarking.families.studies.llm import population

    (agent,), tokenizer = population("GRPO", 1, 1, max_output_tokens=32)
    tokenizer.chat_template = (
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ).replace("c.function", "{'name': c.function.name, 'arguments': c.function.arguments}")
    template, tools = Template(tokenizer), [{"type": "function", "function": {"name": "ls"}}]
    question = {"role": "user", "content": "Look around."}
    prompt = tokenizer.apply_chat_template([question], tools, add_generation_prompt=True)
    example = tokenizer.encode('{"name": "ls", "arguments": {}}<|im_end|>')
    agent._imitate([[Turn(tuple(prompt["input_ids"]), tuple(example))]], 12, 1e-3)

    def talk(session: Any) -> int:
        url, calls = f"http://127.0.0.1:{proxy.port}/{session.name}/v1", 0
        client, messages = openai.OpenAI(base_url=url, api_key=session.token), [question]
        for turn in range(turns):
            reply = client.chat.completions.create(model="", messages=messages, tools=tools)
            made = (message := reply.choices[0].message).tool_calls or ()
            results = [{"role": "tool", "tool_call_id": c.id, "content": "a.txt"} for c in made]
            messages, calls = [*messages, message, *(results or [question])], calls + len(made)
            if turn + 1 == turns // 2:
                messages = [{"role": "user", "content": "So far, there is a.txt. Look around."}]
        return calls

    with closing(Proxy(template, loopback=True)) as proxy, ThreadPoolExecutor(attempts) as pool:
        engine = Engine(lambda: attempts)
        sessions = [proxy.open(Member(engine, agent, True, n), turns) for n in range(attempts)]
        engine.serve(talks := [pool.submit(talk, session) for session in sessions])
    episodes = [episode_of(session.record) for session in sessions]
    recorded = torch.tensor([value for own in episodes for turn in own for value in turn.log_probs])
    return {
        "gap": float((agent._score(episodes) - recorded).abs().max()),
        "tokens": len(recorded),
        "calls": sum(own.result() for own in talks),
        "segments": sum(len(session.record.segments) for session in sessions),
    }


def paces(wait: int, steps: int, limits: list[int]) -> Result:
    """The seconds of training with each limit of staleness. Every harness ends in a slow tool."""
    harness, seconds = f"python3 /agilerl/shell.py; sleep {wait}", {}
    for limit in limits:
        with tempfile.TemporaryDirectory() as folder:
            tasks = {"harness": harness, "staleness": limit}
            sizes = {"steps": steps, "evo_steps": steps, "batch_size": 8, "min_output_tokens": 12}
            result = _train(
                Path(folder), 1, tasks, seed=1, max_output_tokens=12, max_turns=9, **sizes
            )
            rows = [row for row in _attempts(result) if row["phase"] == "training"]
        seconds[limit] = [
            round(result.history[0].seconds, 1),
            len(rows),
            sum(r["tokens"] for r in rows),
        ]
    return {"runs": seconds}


def table(measure: Measure) -> str:
    return "\n\n".join(part(measure) for part in (_learning, _agreement, _paces))


def _learning(measure: Measure) -> str:
    settings = {"steps": 20, "lr": 3e-4, "temperature": 0.8, "warm_epochs": 3}
    runs = [measure(OURS, learn, seed=seed, **settings) for seed in SEEDS]
    steps = [f"Step {step}" if step else "After the warm start" for step, *_ in runs[0]["solved"]]
    rows = [
        [
            f"Seed {seed}",
            *(f"{solved}/{tried}" for _, solved, tried in run["solved"]),
            "{}, {}".format(*run["gained_and_lost"]),
            f"{run['mean_tokens']}, {run['most_tokens']}",
            f"{run['minutes']:.0f}",
        ]
        for seed, run in zip(SEEDS, runs, strict=True)
    ]
    header = ["Held-out tasks solved", *steps, "Gained, lost", "Tokens: mean, most", "Minutes"]
    return markdown_table(header, rows)


def _agreement(measure: Measure) -> str:
    run = measure(OURS, agreement, turns=6, attempts=8)
    row = [*(f"{run[key]:,}" for key in ("tokens", "calls", "segments")), f"{run['gap']:.1e}"]
    header = ["Sampled tokens", "Tool calls", "Segments", "Widest gap", "Within 1e-3"]
    return markdown_table(header, [[*row, verdict(run["gap"] < 1e-3)]])


def _paces(measure: Measure) -> str:
    runs, rows = measure(OURS, paces, True, wait=10, steps=6, limits=[0, 1, 2])["runs"], []
    for limit, (seconds, attempts, tokens) in runs.items():
        cells = attempts, f"{tokens:,}", f"{seconds:.0f}", f"{3600 * attempts / seconds:,.0f}"
        rows.append([limit, *map(str, cells), f"{runs['0'][0] / seconds:.2f}x"])
    header = ["Staleness", "Attempts", "Tokens", "Seconds", "Attempts an hour", "Against 0"]
    return markdown_table(header, rows)
