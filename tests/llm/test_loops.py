"""AgileRL's loops, and the later spellings of them."""

import csv
import gc

import pytest
import torch

from agilerl.algorithms import CISPO, DPO, GRPO, GSPO, LLMPPO, LLMREINFORCE, SFT
from agilerl.algorithms.core import LLMAlgorithm
from agilerl.algorithms.core.registry import HyperparameterConfig, RLParameter
from agilerl.errors import RewardError, SettingError
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.llm_envs import DatasetEnv, RolloutHarness, TokenObservationWrapper
from agilerl.training import llm as later
from agilerl.training import train_llm
from agilerl.utils import probe_envs_llm as probes
from agilerl.utils.ppo_value_head import AutoModelForCausalLMWithValueHead
from agilerl.utils.utils import create_population, tournament_selection_and_mutation
from tests import tiny_llm as tiny

QUIET = {"verbose": False}
RANGES = HyperparameterConfig(lr=RLParameter(1e-9, 1, 0.5, 2), group_size=RLParameter(2, 12))


def population(cls, size, **settings):
    first = tiny.agent(cls, **settings)
    return [first.clone(index) for index in range(size)]


def evolution(size, every=2):
    mutation = Mutations(0, 0, 0.2, 0, 0, 1, rand_seed=0)
    return {
        "tournament": TournamentSelection(2, True, size, 1),
        "mutation": mutation,
        "evo_steps": every,
    }


def on_digits(cls, **settings):
    """An agent whose model knows only 0 to 3."""
    settings |= {"lr_actor" if cls is LLMPPO else "lr": 3e-3, "max_output_tokens": 1, "beta": 0.05}
    return tiny.agent(cls, tiny.model(vocab_size=8), **settings)


def probe(kind, turns=1):
    return lambda: TokenObservationWrapper(kind(), tiny.tokenizer(), turns, tiny.PAD, False)


@pytest.mark.parametrize("cls", [GRPO, GSPO, CISPO, LLMPPO, LLMREINFORCE])
def test_each_policy_learns_the_conditional_probe(cls):
    settings = {"batch_size": 8, "group_size": 8} if issubclass(cls, GRPO) else {"batch_size": 64}
    member = on_digits(cls, **settings)
    steps = 64 * (25 if issubclass(cls, GRPO) else 60)
    make = probe(probes.ConditionalTargetEnv)
    assert member.test(make(), loop=8) < 0.5
    (member,) = train_llm.finetune_llm_multiturn([member], 1, make, max_steps=steps, **QUIET)
    assert member.fitness[-1] == 1 and member.steps[-1] == steps


class Recall:
    """The second turn is rewarded for the digit that the first was shown."""

    def reset(self, seed=None):
        self.digit, self.turn = "12"[seed % 2], 0
        return self.digit, {}

    def step(self, action):
        self.turn += 1
        return "0", float(self.turn == 2 and action == self.digit), self.turn == 2, False, {}


@pytest.mark.parametrize("cls", [LLMPPO, LLMREINFORCE])
@pytest.mark.full
def test_a_later_turn_learns_from_an_earlier_one(cls):
    member = on_digits(cls, batch_size=64)
    options = {"max_steps": 128 * 60, "evaluation_interval": 60}
    train_llm.finetune_llm_multiturn([member], 2, probe(Recall, 5), **options, **QUIET)
    assert member.fitness == [1]


def test_sft_and_dpo_learn():
    sft, dpo = tiny.agent(SFT), tiny.agent(DPO)
    before = sft.test(tiny.gym_for(SFT)), dpo.test(tiny.gym_for(DPO))
    train_llm.finetune_llm_sft([sft], tiny.gym_for(SFT), num_epochs=4, **QUIET)
    train_llm.finetune_llm_preference([dpo], tiny.gym_for(DPO), num_epochs=4, **QUIET)
    assert before[0] < -3 and sft.fitness[-1] > -1 and sft.steps[-1] == 96
    assert abs(before[1]) < 1e-5 and dpo.fitness[-1] > 0.5


@pytest.mark.parametrize("cls", [GRPO, LLMPPO, SFT, DPO])
def test_a_member_learns_in_a_population_what_a_hand_written_loop_teaches_it(cls):
    loop = {SFT: "sft", DPO: "preference"}.get(cls, "reasoning")
    pop, (_, alone) = (population(cls, 2) for _ in range(2))
    env = tiny.gym_for(cls, reward=tiny.varied)
    getattr(train_llm, f"finetune_llm_{loop}")(pop, env, max_steps=8, **QUIET)
    tiny.one_step(alone, tiny.gym_for(cls, reward=tiny.varied))
    torch.testing.assert_close(tiny.weights(pop[1]), tiny.weights(alone))
    assert pop[1].fitness == [pytest.approx(alone.test(tiny.gym_for(cls, reward=tiny.varied)))]


def test_evolution_finds_the_rate_that_learns_and_frees_the_culled():
    pop = population(SFT, 4, hp_config=HyperparameterConfig(lr=RANGES.lr))
    for member, lr in zip(pop, (1e-9, 1e-7, 1e-2, 1e-8), strict=True):
        member.lr = lr
    gc.collect()
    before = sum(issubclass(type(own), LLMAlgorithm) for own in gc.get_objects())
    pop[:] = train_llm.finetune_llm_sft(
        pop, tiny.gym_for(SFT), max_steps=320, **evolution(4), **QUIET
    )
    del member
    assert all(member.lr > 1e-5 for member in pop) and max(m.fitness[-1] for m in pop) > -1.5
    gc.collect()
    assert sum(issubclass(type(own), LLMAlgorithm) for own in gc.get_objects()) == before


def test_evaluation_selection_checkpoints_and_the_log(tmp_path, monkeypatch):
    saved, numbers = [], []
    monkeypatch.setattr(
        train_llm, "save_llm_checkpoint", lambda a, p: saved.append((a.steps[-1], p))
    )
    pop = train_llm.finetune_llm_reasoning(
        population(GRPO, 2, hp_config=RANGES),
        tiny.gym_for(GRPO, batch=2),
        **evolution(2, every=3)
        | {"evaluation_interval": 4, "max_steps": 28, "checkpoint_steps": 20},
        **{"elite_path": tmp_path, "log_csv": True, "max_reward": 1, "verbose": False},
        callback=lambda generation: numbers.append(generation.steps // 2),
    )
    assert numbers == [3, 4, 5, 6, 7] and max(member.index for member in pop) == 3  # two selections
    assert saved == [(10, tmp_path), (14, tmp_path)]
    rows = list(csv.DictReader((tmp_path / "metrics.csv").open()))
    assert [row["global_step"] for row in rows] == ["12", "16", "20", "24", "28"]
    assert rows[0]["Train/Mean Population Accuracy"] == rows[0]["Train/Mean Population Reward"]
    assert {"Eval/Best Reward", "Train/Best KL Divergence", "HPO_agent_1/lr"} <= rows[0].keys()


def test_a_run_goes_on_exactly_after_its_reward_has_failed(tmp_path):
    def run(folder, fails_at=None):
        calls = iter(range(10**6))

        def reward(*args):
            return float("nan") if next(calls) == fails_at else tiny.varied(*args)

        pop, env = population(GRPO, 2, hp_config=RANGES), tiny.gym_for(GRPO, 2, 6, reward)
        options = evolution(2) | {"max_steps": 24, "run_dir": tmp_path / folder, "resume": True}
        return train_llm.finetune_llm_reasoning(pop, env, **options, **QUIET)

    with pytest.raises(RewardError, match=r"not nan.\n  At: train_dataset, row"):
        run("broken", fails_at=110)
    assert (tmp_path / "broken" / "state.safetensors").exists()
    for resumed, whole in zip(run("broken"), run("whole"), strict=True):
        assert torch.equal(tiny.weights(resumed), tiny.weights(whole)) and resumed.lr == whole.lr


def test_a_subclasss_own_methods_are_called():
    calls = []

    class Own(GRPO):
        def get_action(self, obs, **options):
            calls.append("act")
            return super().get_action(obs, **options)

        def learn(self, experiences, **options):
            calls.append("learn")
            return super().learn(experiences, **options)

        def test(self, env, loop=1):
            return 42.0

    runs = [
        lambda pop: train_llm.finetune_llm_reasoning(
            pop, tiny.gym_for(GRPO, reward=tiny.varied), max_steps=4, **QUIET
        ),
        lambda pop: train_llm.finetune_llm_multiturn(
            pop, 3, probe(probes.GridNavigationEnv, 3), max_steps=1, **QUIET
        ),
    ]
    for run in runs:
        calls.clear()
        own, plain = (tiny.agent(cls, batch_size=4) for cls in (Own, GRPO))
        for member in own, plain:
            torch.manual_seed(0)
            run([member])
        assert calls[0] == "act" and calls[-1] == "learn" and own.fitness == [42]
        torch.testing.assert_close(tiny.weights(own), tiny.weights(plain))


def test_each_member_may_have_a_gym_and_time_runs_out():
    made = []
    pop = train_llm.finetune_llm_sft(
        population(SFT, 2), env_fn=lambda: made.append(tiny.gym_for(SFT)) or made[-1], **QUIET
    )
    assert [env._start for env in made] == [(0, 12)] * 2 and pop[0].steps[-1] == 12
    make = probe(probes.ConstantTargetEnv)
    (member,) = train_llm.finetune_llm_multiturn(
        [tiny.agent(LLMPPO)], 1, make, max_wall_seconds=0, **QUIET
    )
    assert member.steps[-1] == 16


def test_the_later_loops():
    rows, tokenizer = tiny.rows(8), tiny.tokenizer()
    env = DatasetEnv(rows, rows, tokenizer, objective="sft", response_column="target")
    pop, fitnesses = later.train_llm_dataset(population(SFT, 2), env, num_epochs=2, **QUIET)
    assert fitnesses == [member.fitness[-1] for member in pop]
    options = evolution(2, every=1)
    pop, fitnesses = later.train_llm_rollout(
        population(GRPO, 2, batch_size=2, hp_config=RANGES),
        1,
        lambda: RolloutHarness.from_dataset(rows, tiny.varied, tokenizer, test_dataset=rows),
        **{"max_steps": 40, "selection_strategy": options.pop("tournament")} | options | QUIET,
    )
    assert len(fitnesses) == 2 and pop[1].index > 1


def test_create_population_and_a_hand_written_selection(tmp_path):
    init_hp = {"LR": 1e-3, "BATCH_SIZE": 4, "LORA_TARGET_MODULES": ["q_proj"], "LORA_R": 2}
    init_hp |= {"COSINE_lR_SCHEDULER": {"num_epochs": 5, "warmup_proportion": 0}, "POP_SIZE": 9}
    network = AutoModelForCausalLMWithValueHead(tiny.model())
    options = {"tokenizer": tiny.tokenizer(), "actor_network": network, "population_size": 3}
    pop = create_population("llmppo", None, init_hp | {"MAX_OUTPUT_TOKENS": 2}, **options)
    member = pop[2]
    assert (member.index, member.lr_actor, member.lr_critic, member.batch_size) == (
        2,
        1e-3,
        1e-3,
        4,
    )
    assert (member.lora_config.r, member.lora_config.lora_alpha, len(member._adapters.layers)) == (
        2,
        64,
        2,
    )
    assert list(member.actor.peft_config) == ["actor", "reference", "critic"]
    assert torch.equal(member.value_head.weight, network.v_head.summary.weight)
    for member in pop:
        member.test(tiny.gym_for(LLMPPO))
    tournament, mutation, _ = evolution(3).values()
    options = {"elite_path": tmp_path, "save_elite": True, "language_model": True}
    assert len(tournament_selection_and_mutation(pop, tournament, mutation, "x", **options)) == 3
    assert (tmp_path / "critic" / "adapter_config.json").exists()
    assert (
        create_population("DPO", None, {}, tokenizer=tiny.tokenizer(), actor_network=network)[
            0
        ].beta
        == 0.001
    )
    with pytest.raises(SettingError, match="needs a tokenizer"):
        create_population("GRPO", None, {}, actor_network=network)


def test_bad_arguments_are_named():
    def run(pop=None, env=None, **options):
        pop, env = pop or [tiny.agent(GRPO)], env or tiny.gym_for(GRPO)
        train_llm.finetune_llm_reasoning(pop, env, **QUIET, **options)

    cases = {
        "Use finetune_llm_sft": {"pop": [tiny.agent(SFT)]},
        "takes a ReasoningGym, not a SFTGym": {"env": tiny.gym_for(SFT)},
        "exactly one of env and env_fn": {"env_fn": list},
        "set evo_steps": evolution(1) | {"evo_steps": None},
        "weight of architecture mutations": evolution(1)
        | {"mutation": Mutations(0, 1, 0, 0, 0, 1)},
        "train_dataset, row 3 has 13 tokens, which leaves no room": {
            "pop": [tiny.agent(GRPO, max_model_len=13)]
        },
    }
    for message, options in cases.items():
        with pytest.raises(SettingError, match=message):
            run(**options)
    with pytest.raises(SettingError, match="Wrap it: TokenObservationWrapper"):
        train_llm.finetune_llm_multiturn([tiny.agent(GRPO)], 1, probes.ConstantTargetEnv, **QUIET)
