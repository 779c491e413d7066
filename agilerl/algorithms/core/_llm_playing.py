"""Several members answering prompts, or playing episodes, in one batch."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch

from agilerl import work
from agilerl.errors import SettingError
from agilerl.llm import _generation, _vllm
from agilerl.llm._config import warn_once
from agilerl.llm._episodes import (
    HELD_OUT_SEEDS,
    ActionResult,
    Episode,
    Ids,
    Turn,
    as_tensors,
    ids_of,
    turns_in,
)
from agilerl.llm._episodes import padded as pad_rows
from agilerl.llm._sampling import Request

Groups = list[list[Turn]]  # a member's completions, for each of its prompts


def held_out_seeds(count: int) -> range:
    return range(HELD_OUT_SEEDS, HELD_OUT_SEEDS + count)


def complete(
    agents: Sequence[Any], prompts: Sequence[Sequence[Ids]], copies: Sequence[int], training: bool
) -> list[Groups]:
    """Each agent completes each of its prompts `copies` times."""
    asked = [
        (agent, request)
        for agent, own, count in zip(agents, prompts, copies, strict=True)
        for request in agent._requests([prompt for prompt in own for _ in range(count)], training)
    ]
    made = iter(fulfil(asked))
    return [
        [list(islice(made, count)) for _ in own] for own, count in zip(prompts, copies, strict=True)
    ]


@work.ACTING
def fulfil(asked: Sequence[tuple[Any, Request]]) -> list[Turn]:
    """Each agent's request, in one batch for each engine."""
    engines: dict[Any, list[Any]] = {}
    for agent, request in asked:
        engines.setdefault(_engine(agent), [agent]).append(request)
    made = {}
    for key, (lead, *requests) in engines.items():
        if lead.use_vllm:
            made[key] = iter(_vllm.generate(requests, lead.vllm_config, lead._context))
        else:
            made[key] = iter(_generation.generate(requests, lead.hf_generate_chunk_size))
    return [next(made[_engine(agent)]) for agent, _ in asked]


def _engine(agent: Any) -> Any:
    vllm = (repr(agent.vllm_config), agent._context) if agent.use_vllm else None
    return agent._adapters.base, vllm or agent.hf_generate_chunk_size


def as_result(agent: Any, groups: Groups) -> ActionResult:
    parts = [as_tensors([[turn] for turn in group], agent.pad_token_id) for group in groups]
    log_probs = [part[2] for part in parts] if agent.use_vllm else None
    return ActionResult([part[0] for part in parts], [part[1] >= 0 for part in parts], log_probs)


def answer(
    agents: Sequence[Any], prompts: Sequence[Sequence[Any]], training: bool, repeat: bool = True
) -> list[Groups]:
    """As each agent's `get_action` would. One that is the user's own is called."""
    ours = [n for n, agent in enumerate(agents) if not agent._overrides("get_action")]
    ids = [[ids_of(prompt) for prompt in prompts[n]] for n in ours]
    copies = [agents[n].group_size if training and repeat else 1 for n in ours]
    made = dict(zip(ours, complete([agents[n] for n in ours], ids, copies, training), strict=True))
    for n, agent in enumerate(agents):
        if n not in made:
            once = {"repeat_prompts": False} if agent.group_size > 1 and not repeat else {}
            result = agent.get_action(prompts[n], training=training, **once) if prompts[n] else ()
            made[n] = [_turns(*parts) for parts in zip(*result[:2], strict=True)]
    return [made[n] for n in range(len(agents))]


def _turns(ids: torch.Tensor, masks: torch.Tensor) -> list[Turn]:
    rows = zip(ids.tolist(), (masks.long() - 1).tolist(), strict=True)
    return [turns_in(*row)[-1][1] for row in rows]


def reward(agents: Sequence[Any], env: Any, answers: Sequence[Groups]) -> Any:
    """Have a gym reward every member's answers in one step. Returns its next prompts."""
    pooled = [[turn for group in groups for turn in group] for groups in zip(*answers, strict=True)]
    pad = agents[0].pad_token_id
    rows = [pad_rows([turn.context + turn.action for turn in group], pad) for group in pooled]
    with work.ENVIRONMENT:
        prompts, rewards = env.step(rows)
    for group, own in zip(pooled, rewards, strict=True):
        for turn, value in zip(group, own, strict=True):
            turn.reward = float(value)
    return prompts


def examine(agents: Sequence[Any], env: Any, batches: int) -> list[list[Turn]]:
    """Each member's greedy answers to a gym's first held-out batches, with their rewards."""
    turns: list[list[Turn]] = [[] for _ in agents]
    with env.eval_mode():
        prompts = env.reset()
        for _ in range(batches):
            answers = answer(agents, [prompts] * len(agents), training=False)
            prompts = reward(agents, env, answers)
            for own, groups in zip(turns, answers, strict=True):
                own += [turn for group in groups for turn in group]
    return turns


def play(
    agents: Sequence[Any],
    envs: Sequence[Sequence[Any]],
    seeds: Sequence[Sequence[int]],
    training: bool,
) -> list[list[Episode]]:
    """Each agent plays one episode in each of its environments, from that one's seed."""
    episodes: list[list[Episode]] = [[[] for _ in own] for own in envs]
    with work.ENVIRONMENT:
        live = [
            {n: _first_prompt(env, seed) for n, (env, seed) in enumerate(zip(*own, strict=True))}
            for own in zip(envs, seeds, strict=True)
        ]
    while any(live):
        answers = answer(agents, [list(own.values()) for own in live], training, repeat=False)
        for agent, own, its, played, groups in zip(
            agents, live, envs, episodes, answers, strict=True
        ):
            for n, (turn,) in zip(list(own), groups, strict=True):
                with work.ENVIRONMENT:
                    own[n], value, *ends, _ = its[n].step(
                        torch.tensor([turn.context + turn.action])
                    )
                turn.reward = float(value)
                played[n].append(turn)
                if any(ends) or _is_full(agent, own[n]):
                    del own[n]
                    _take_rewards(its[n], played[n])
    return episodes


def _first_prompt(env: Any, seed: int) -> Any:
    prompt, _ = env.reset(seed=seed)
    if isinstance(prompt, str):
        raise SettingError(
            f"A {type(env).__name__} gives text, and an agent takes tokens. Wrap it: "
            "TokenObservationWrapper(env, tokenizer, max_turns)."
        )
    return prompt


def _is_full(agent: Any, prompt: Any) -> bool:
    if is_full := not agent._room(len(ids_of(prompt))):
        warn_once(f"An episode has ended early, at the context's limit of {agent._context} tokens.")
    return is_full


def _take_rewards(env: Any, episode: Episode) -> None:
    """A wrapper of the user's own may shape them once the episode is over."""
    if hasattr(env, "get_episode_data"):
        for turn, value in zip(episode, env.get_episode_data()[3].tolist(), strict=False):
            turn.reward = value
