"""Fine-tuning SmolLM2-135M-Instruct: beside TRL, on small tasks, and as a population."""

import resource
import time
from functools import partial
from statistics import fmean, median
from typing import Any

from benchmarking.families.measure import SEEDS, Measure, NotMeasuredError, Result, verdict
from benchmarking.libraries import OURS, ROOT
from benchmarking.pages import markdown_table
from benchmarking.tasks import texts

PAGE = ROOT / "docs" / "llm-results.md"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GROUP, TOKENS = 2, 8, 8
TUNED_RATE, RATES = 5e-4, [1e-6, 3e-5, 1e-3, 3e-2]
#: For an algorithm on a task: the steps, and the seeds.
LEARNING = {
    ("GRPO", "sums"): (16, SEEDS),
    ("GRPO", "larger"): (24, SEEDS[:2]),
    ("GSPO", "larger"): (24, SEEDS[:1]),
    ("CISPO", "larger"): (24, SEEDS[:1]),
    ("LLMREINFORCE", "larger"): (24, SEEDS[:1]),
    ("LLMPPO", "two turns"): (16, SEEDS[:1]),
    ("DPO", "reviews"): (12, SEEDS[:1]),
    ("SFT", "records"): (12, SEEDS[:1]),
}


def population(algo: str, size: int, seed: int, **settings: Any) -> tuple[list[Any], Any]:
    import numpy as np
    import torch
    from transformers import AutoTokenizer

    from agilerl import algorithms
    from benchmarking.trl_peer import LORA

    np.random.seed(seed)
    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    common = {"pad_token_id": tokenizer.eos_token_id, "pad_token": tokenizer.eos_token}
    common |= {"model_name": MODEL, "lora_config": LORA, "seed": seed, "max_grad_norm": 1.0}
    common |= {"batch_size": PROMPTS * GROUP, "gradient_checkpointing": False}
    if algo not in ("SFT", "DPO"):
        common |= {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "max_output_tokens": TOKENS}
    return getattr(algorithms, algo).population(size, **common | settings), tokenizer


def _chat(text: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": texts.SYSTEM}, {"role": "user", "content": text}]


def _questions(tokenizer: Any, batch: int, seed: int, held_out: int = 64) -> Any:
    from agilerl.llm_envs import ReasoningGym

    data = *texts.comparisons(), tokenizer, texts.names_it_first, _chat("{question}")
    return ReasoningGym(*data, batch, seed=seed, eval_batch_size=held_out)


def _evolution(size: int, seed: int) -> dict[str, Any]:
    from agilerl.hpo.mutation import Mutations
    from agilerl.hpo.tournament import TournamentSelection

    mutation = Mutations(0.2, 0, 0, 0, 0, 0.8, mutate_elite=False, rand_seed=seed)
    return {"tournament": TournamentSelection(2, True, size, 1), "mutation": mutation}


def _ranges() -> Any:
    from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter

    return HyperparameterConfig(lr=RLParameter(1e-7, 1e-1, 0.5, 2))


def against_trl(algo: str) -> Result:
    from benchmarking.trl_peer import differences

    prompts = ["The capital of France is", "Three plus four is"]
    return differences(algo, MODEL, prompts, [" Paris, of course.", " seven."])


def _sampled_reward(agent: Any, rows: texts.Rows, tokenizer: Any) -> float:
    """The mean over a group of answers to each row, drawn as in training."""
    from agilerl.llm_envs import ReasoningGym

    env = ReasoningGym(rows, rows, tokenizer, texts.names_it_last, _chat("{question}"), len(rows))
    return float(env.step(agent.get_action(env.reset())[0])[1].mean())


def learn(algo: str, task: str, steps: int, lr: float, seed: int) -> Result:
    """The held-out score before the first step and after the last."""
    from agilerl import llm_envs
    from agilerl.training import train_llm

    rates = dict.fromkeys(("lr_actor", "lr_critic") if algo == "LLMPPO" else ("lr",), lr)
    (agent,), tokenizer = population(algo, 1, seed, **rates)
    greedy = []
    options, start = {"verbose": False, "evaluation_interval": steps}, time.perf_counter()
    if task == "two turns":
        wrap = partial(llm_envs.TokenObservationWrapper, max_turns=2, system=texts.SYSTEM)

        def make() -> Any:
            return wrap(texts.LargerThenSmaller(), tokenizer)

        from agilerl.ranks._world import ALONE
        from agilerl.training._lessons import Games

        (games := Games(make, 1, 64)).open(ALONE)
        (before,) = games.examine([agent])
        turns = 2 * steps * agent.batch_size
        train_llm.finetune_llm_multiturn([agent], 2, make, max_steps=turns, eval_loop=4, **options)
        after = agent.fitness[-1]
    elif task == "sums":
        train, held_out = texts.sums()
        data = train, held_out, tokenizer, texts.names_it_last, _chat("{question}")
        env = llm_envs.ReasoningGym(*data, PROMPTS, seed=seed, eval_batch_size=64)
        before, first = _sampled_reward(agent, held_out, tokenizer), agent.test(env)
        train_llm.finetune_llm_reasoning([agent], env, max_steps=steps * PROMPTS, **options)
        after, greedy = _sampled_reward(agent, held_out, tokenizer), [first, agent.fitness[-1]]
    elif task == "larger":
        env = _questions(tokenizer, batch := PROMPTS * GROUP // agent.group_size, seed)
        before = agent.test(env)
        train_llm.finetune_llm_reasoning([agent], env, max_steps=steps * batch, **options)
        after = agent.fitness[-1]
    else:
        data = [
            [row | {"prompt": _chat(row["prompt"])} for row in rows]
            for rows in getattr(texts, task)()
        ]
        objective, loop = ("sft", "sft") if algo == "SFT" else ("preference", "preference")
        env = llm_envs.DatasetEnv(
            *data, tokenizer, objective=objective, seed=seed, eval_batch_size=64
        )

        def score() -> float:
            with env.eval_mode():
                losses = agent.learn(env.reset(), training=False)
            return losses["mean_loss" if algo == "SFT" else "mean_accuracy"]

        before, rows = score(), steps * env.data_batch_size_per_gpu
        getattr(train_llm, f"finetune_llm_{loop}")([agent], env, max_steps=rows, **options)
        after = score()
    seconds = round(time.perf_counter() - start)
    before, after, *greedy = (round(float(score), 4) for score in (before, after, *greedy))
    return {"before": before, "after": after, "greedy": greedy, "seconds": seconds}


def step(trainer_of: str, tokens: int, beta: float, steps: int) -> Result:
    """The median time of a step after the first. The rate is so low that the policy stays put."""
    import torch

    from benchmarking import trl_peer

    if trainer_of == "TRL":
        train, _ = texts.comparisons()

        def reward(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
            return list(
                map(texts.names_it_first, (own[0]["content"] for own in completions), answer)
            )

        trainer = trl_peer.trainer(
            *("GRPO", MODEL, [row | {"prompt": _chat(row["question"])} for row in train], reward),
            **{"per_device_train_batch_size": PROMPTS * GROUP, "num_generations": GROUP},
            **{"max_completion_length": tokens, "generation_kwargs": {"min_new_tokens": tokens}},
            **{"beta": beta, "learning_rate": 1e-7, "max_steps": steps + 1},
        )
        return {"seconds": round(median(trl_peer.step_seconds(trainer)), 3)}
    torch.backends.mkldnn.enabled = trainer_of == "ours"
    lengths = dict.fromkeys(("min_output_tokens", "max_output_tokens"), tokens)
    (agent,), tokenizer = population("GRPO", 1, 0, lr=1e-7, beta=beta, **lengths)
    env, times = _questions(tokenizer, PROMPTS, 0), []
    prompts = env.reset()
    for _ in range(steps + 1):
        start = time.perf_counter()
        ids, masks, _ = agent.get_action(prompts)
        prompts, rewards = env.step(ids)
        agent.learn((ids, masks, rewards))
        times.append(time.perf_counter() - start)
    return {"seconds": round(median(times[1:]), 3)}


def cost(members: int, seed: int) -> Result:
    """Of a whole run with a folder: three generations of three steps, each with an evaluation."""
    from agilerl.training.train_llm import finetune_llm_reasoning

    lengths = dict.fromkeys(("min_output_tokens", "max_output_tokens"), 12)
    pop, tokenizer = population("GRPO", members, seed, lr=1e-7, hp_config=_ranges(), **lengths)
    env, start = _questions(tokenizer, PROMPTS, seed, held_out=8), time.perf_counter()
    options = _evolution(members, seed) | {"evo_steps": 3} if members > 1 else {}
    options |= {"evaluation_interval": 3, "max_steps": 9 * PROMPTS * members}
    finetune_llm_reasoning(pop, env, run_dir="run", verbose=False, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"seconds": round(time.perf_counter() - start, 1), "megabytes": peak}


def evolve(rates: list[float], steps: int, seed: int) -> Result:
    """The last generation's fittest member is scored on held-out rows that selection never saw."""
    from agilerl.llm_envs import ReasoningGym
    from agilerl.training.train_llm import finetune_llm_reasoning

    pop, tokenizer = population("GRPO", len(rates), seed, hp_config=_ranges())
    for agent, rate in zip(pop, rates, strict=True):
        agent.lr = rate
    (train, _), last = texts.comparisons(), {}
    data = train[::12], tokenizer, texts.names_it_first, _chat("{question}")
    rest = [row for n, row in enumerate(train) if n % 12]

    def keep(generation: Any) -> None:
        last["best"] = generation.population[
            generation.fitness.index(max(generation.fitness))
        ].clone()

    finetune_llm_reasoning(
        pop,
        ReasoningGym(rest, *data, PROMPTS, seed=seed, eval_batch_size=32),
        **_evolution(len(rates), seed) | {"evo_steps": 6, "evaluation_interval": 6},
        **{"max_steps": steps * PROMPTS * len(rates), "callback": keep, "verbose": False},
    )
    after = float(last["best"].test(_questions(tokenizer, PROMPTS, seed)))
    return {"after": round(after, 4), "lr": last["best"].lr}


def table(measure: Measure) -> str:
    if measure.runs:
        from huggingface_hub import snapshot_download

        snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    tables = {
        ("Algorithm", "TRL's loss", "Difference", "Gradient: largest", "Relative", "Within 1e-4"): [
            partial(_equality, measure, algo) for algo in ("GRPO", "GSPO", "DPO", "SFT")
        ],
        ("Algorithm", "Task", "Steps", "Held-out score", "Before", "After", "Target"): [
            partial(_learning, measure, *case) for case in LEARNING
        ],
        ("GRPO step", "TRL, s", "Ours, s", "Speed-up", "Without oneDNN", "At least 1.5x"): [
            partial(_speed, measure, *case) for case in ((12, 0.0, 7), (12, 0.04, 7), (64, 0.0, 3))
        ],
        ("Population", "One member", "Four members", "Ratio", "Target"): [
            partial(_cost, measure, name) for name in ("megabytes", "seconds")
        ]
        + [partial(_evolved, measure)],
    }
    return "\n\n".join(
        markdown_table(header, [_row(row, len(header)) for row in rows])
        for header, rows in tables.items()
    )


def _row(cells: Any, width: int) -> list[str]:
    try:
        return cells()
    except NotMeasuredError:
        return ["not run", *[""] * (width - 1)]


def _equality(measure: Measure, algo: str) -> list[str]:
    result = measure(OURS, against_trl, algo=algo)
    gaps = [result[f"{name}_difference"] for name in ("loss", "gradient", "relative")]
    return [
        algo,
        f"{result['loss']:.5f}",
        *(f"{gap:.0e}" for gap in gaps),
        verdict(max(gaps) < 1e-4),
    ]


def _learned(measure: Measure, algo: str, task: str) -> list[Result]:
    steps, seeds = LEARNING[algo, task]
    job = {"algo": algo, "task": task, "steps": steps, "lr": TUNED_RATE}
    return [measure(OURS, learn, seed=seed, **job) for seed in seeds]


def _learning(measure: Measure, algo: str, task: str) -> list[str]:
    results = _learned(measure, algo, task)
    before, after = ([result[key] for result in results] for key in ("before", "after"))
    first, last = fmean(before), fmean(after)
    score, target, is_met = {
        "sums": ("reward, sampled", "from under 0.5 to over 0.85", first < 0.5 and last > 0.85),
        "reviews": ("pairs ranked right", "to over 0.9", last > 0.9),
        "records": ("loss", "halved", last <= first / 2),
    }.get(task, ("reward, greedy", "up by 0.2", min(after) >= max(before) + 0.2))
    figures = [f"{first:.2f}", _each(after)]
    if results[0]["greedy"]:
        score += " (greedy)"
        for n, values in enumerate(zip(*(result["greedy"] for result in results), strict=True)):
            figures[n] += f" ({fmean(values):.2f})"
    steps = str(LEARNING[algo, task][0])
    return [algo, task, steps, score, *figures, f"{target}: {verdict(is_met)}"]


def _each(scores: list[float]) -> str:
    return ", ".join(f"{score:.2f}" for score in scores)


def _speed(measure: Measure, tokens: int, beta: float, steps: int) -> list[str]:
    job = partial(measure, OURS, step, True, tokens=tokens, beta=beta, steps=steps)
    results = [job(trainer_of=name) for name in ("TRL", "ours", "ours without oneDNN")]
    theirs, ours, plain = (result["seconds"] for result in results)
    ratios = f"**{theirs / ours:.1f}x**", f"{theirs / plain:.1f}x"
    case = f"{tokens} new tokens" + ", with KL" * bool(beta)
    return [case, f"{theirs:.2f}", f"{ours:.2f}", *ratios, verdict(theirs / ours >= 1.5, *results)]


def _cost(measure: Measure, name: str) -> list[str]:
    runs = [measure(OURS, cost, True, members=members, seed=1) for members in (1, 4)]
    one, four = (run[name] for run in runs)
    title, most = {"megabytes": ("Peak memory, MB", 1.3), "seconds": ("Time, s", 3.5)}[name]
    timed = runs if name == "seconds" else []
    target = f"at most {most}x: {verdict(four / one <= most, *timed)}"
    return [title, f"{one:,.0f}", f"{four:,.0f}", f"**{four / one:.2f}x**", target]


def _evolved(measure: Measure) -> list[str]:
    steps, seeds = LEARNING["GRPO", "larger"]
    four = [measure(OURS, evolve, rates=RATES, steps=steps, seed=seed)["after"] for seed in seeds]
    one = [result["after"] for result in _learned(measure, "GRPO", "larger")]
    ratio = fmean(four) / fmean(one)
    title = "Held-out reward: a tuned rate, and rates from far too low to far too high"
    target = f"at least 0.9x: {verdict(ratio >= 0.9)}"
    return [title, _each(one), _each(four), f"**{ratio:.2f}x**", target]
