"""Scripts as users write them. Every rank runs those named, and prints what each returns.

python -m tests.ranks.scenarios NAME[:ARGUMENT...] ...
"""

import contextlib
import copy
import io
import json
import os
import random
import signal
import sys
import time
import warnings
import zlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

import agilerl
from agilerl import cli, work
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.hpo.mutation import Mutations
from agilerl.hpo.tournament import TournamentSelection
from agilerl.ranks._world import join
from agilerl.storage._message import to_bytes
from agilerl.training._templates import pack
from agilerl.utils import utils
from agilerl.wrappers.agent import RSNorm
from tests.agents import CHOICE, SUBJECTS, VECTOR, dqn_batch, net, snapshot
from tests.envs import Anything, Counting

RANK = int(os.environ.get("RANK", 0))
DQN, PPO = SUBJECTS["dqn"], SUBJECTS["ppo"]
SHORT = {"max_steps": 96, "evo_steps": 32, "eval_steps": 20}
SMALL = {"evo_steps": 32, "num_envs": 2, "batch_size": 16, "net_config": net([4], [4], 8)}


def seed(number=0):
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def vector(env="CartPole-v1", num_envs=2):
    name, make = (env, None) if isinstance(env, str) else (None, env)
    return utils.make_vect_envs(name, num_envs, make_env=make, should_async_vector=False)


def weights(agent):
    """A checksum of every weight and moment."""
    return zlib.crc32(b"".join(t.numpy().tobytes() for _, t in sorted(snapshot(agent).items())))


def digest(agent):
    return [weights(agent), agent.index, agent.mut, agent.lr, agent.steps[-1], *agent.fitness]


def updates(agent):
    return int(next(iter(agent.optimizer.state.values()))["step"])


def files():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def raised(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def evolution(size, **options):
    return {
        "tournament": TournamentSelection(2, True, size, 1),
        "mutation": Mutations(0, 0.4, 0.3, 0.2, 0, 0.3, **options),
    }


# The built-in loops.


def trained(name, members):
    """The same seeded script twice."""
    runs = []
    for _ in range(2):
        seed()
        env, before, memory = vector(), work.counters["env_steps"], ReplayBuffer(999)
        pop = SUBJECTS[name].population(env, int(members))
        options = SHORT | ({"memory": memory} if name == "dqn" else {})
        pop, fitnesses = SUBJECTS[name].train(env, pop, True, **options)
        runs.append({"population": list(map(digest, pop)), "fitnesses": fitnesses})
    return {
        "runs": runs,
        "env_steps": work.counters["env_steps"] - before,
        "updates": list(map(updates, pop)),
        "first_rows": memory.storage["obs"][:2].tolist() if len(memory) else None,
    }


def wrapped(name, members):
    seed()
    env = vector()
    pop = [RSNorm(agent) for agent in SUBJECTS[name].population(env, int(members))]
    pop, _ = SUBJECTS[name].train(env, pop, True, **SHORT)
    return [[type(a).__name__, a.obs_rms.count.item(), a.obs_rms.var.tolist()] for a in pop]


def unseeded():
    torch.seed()
    np.random.seed()
    env = vector()
    founders = PPO.population(env, 4)
    pop, _ = PPO.train(env, founders, **SHORT)
    return {"population": list(map(digest, pop)), "in_place": pop == founders}


def resized(first, later):
    seed()
    env = vector()
    pop, fitnesses = DQN.train(
        env, DQN.population(env, int(first)), **SHORT, **evolution(int(later))
    )
    return {"population": list(map(digest, pop)), "sizes": list(map(len, fitnesses))}


def evaluation_seeds():
    """Members with equal weights, which never learn."""
    seed()
    env = vector(lambda: Anything(VECTOR, CHOICE, length=30))
    founder = DQN.population(env, 1)[0]
    pop = [founder.clone(index) for index in range(4)]
    return DQN.train(env, pop, learning_delay=10**6, **SHORT)[1]


def traffic():
    seed()
    env, sent = vector(), []
    pop = PPO.population(env, 16, net_config=net([64], [64], 64))
    for generations in 1, 5:
        before = join().bytes_sent
        out, _ = PPO.train(
            env,
            [agent.clone() for agent in pop],
            **SHORT | {"max_steps": 32 * generations},
            tournament=TournamentSelection(2, True, 16, 1),
            mutation=Mutations(0.5, 0, 0, 0.5, 0, 0),
        )
        sent.append((join().bytes_sent - before) / len(to_bytes(pack(out[0]))))
    return {"at_the_end": sent[0], "each_generation": (sent[1] - sent[0]) / 4}


def called_back(members):
    seed()
    env, seen = vector(), []

    def callback(generation):
        seen.append([*map(digest, generation.population), digest(generation.best)])
        if RANK == 0:
            for agent in generation.population:
                agent.gamma, agent.note = 0.5, generation.number
        elif generation.number == 2:
            generation.stop()

    pop = PPO.population(env, int(members))
    pop, fitnesses = PPO.train(env, pop, True, callback=callback, **SHORT)
    return {"seen": seen, "generations": len(fitnesses), "set": [(a.gamma, a.note) for a in pop]}


def elite_spared():
    seed()
    env = vector()
    options = evolution(4) | {"mutation": Mutations(0, 0, 0, 1, 0, 0, mutate_elite=False)}
    return [agent.mut for agent in PPO.train(env, PPO.population(env, 4), **SHORT, **options)[0]]


def own_evolution():
    class Reversal(TournamentSelection):
        def select(self, population):
            return population[0], [agent.clone() for agent in reversed(population)]

    class Numbering(Mutations):
        def mutation(self, population, pre_training_mut=False):
            for slot, agent in enumerate(population):
                agent.mut = f"{slot} of {len(population)}"
            return population

    seed()
    env = vector()
    options = {"tournament": Reversal(2, True, 3, 1), "mutation": Numbering(1, 0, 0, 0, 0, 0)}
    pop, _ = PPO.train(env, PPO.population(env, 3), **SHORT, **options)
    return [(agent.index, agent.mut) for agent in pop]


class Scaled(nn.Module):
    """No file can hold it, since it holds a function."""

    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Linear(width, 2))
        self.scale = lambda x: 2 * x

    def forward(self, x):
        return self.scale(self.layers(x))


class HandStepped(DQN.cls):
    def learn(self, experiences):
        self.lessons = getattr(self, "lessons", 0) + 1
        self.optimizer.zero_grad()
        self.actor(experiences["obs"]).square().mean().backward()
        self.optimizer.step()


def own_code(members):
    seed(RANK)
    env = vector()
    both = env.single_observation_space, env.single_action_space
    pop = [HandStepped(*both, net_config=net(), batch_size=8, learn_step=2)]
    pop += [DQN.make(*both, net_config=None, actor_network=Scaled(w)) for w in (3, 5, 7)]
    pop = pop[: int(members)]
    pop, _ = DQN.train(env, pop, **SHORT)
    evolved, _ = DQN.train(env, [agent.clone() for agent in pop], True, **SHORT)
    return {
        "population": list(map(digest, pop + evolved)),
        "classes": [type(agent).__name__ for agent in pop],
        "lessons": pop[0].lessons,
    }


def uneven_replay():
    """Rank 0's episodes are long. The others' take one step, so half of their rows are resets."""

    class Watched(DQN.cls):
        def test(self, *_, **__):
            before_aligning.append([weights(self), updates(self)])
            return float(RANK)

    seed()
    before_aligning, memory = [], ReplayBuffer(999)
    env = vector(lambda: Counting(1 if RANK else 99))
    env.set_attr("truncate", False)  # which makes the loop step this environment itself
    agent = Watched(env.single_observation_space, env.single_action_space, batch_size=16)
    _, fitnesses = DQN.train(env, [agent], memory=memory, **SHORT)
    return {"rows": len(memory), "states": before_aligning, "fitnesses": fitnesses}


def classic_files():
    seed()
    env, shown = vector(), io.StringIO()
    options = {"checkpoint": 64, "checkpoint_path": "a.pt", "save_elite": True, "verbose": True}
    os.makedirs("classic")
    with contextlib.chdir("classic"), contextlib.redirect_stdout(shown):
        pop, fitnesses = PPO.train(
            env, PPO.population(env, 3), True, **SHORT | {"max_steps": 64}, **options
        )
        result = {"files": files(), "output": shown.getvalue()}
        if RANK == 0:
            assert digest(PPO.cls.load("a_1_64.pt")) == digest(pop[1])
            assert PPO.cls.load("env-elite_PPO.pt").fitness[-1] == max(fitnesses[-1])
    return result


# evolve, the command and resuming.


def summary(result):
    return {
        "population": list(map(digest, result.population)),
        "best": digest(result.best),
        "history": [[m.fitness for m in record.members] for record in result.history],
        "seed": result.seed,
    }


def resumed(name, env, members):
    options = SMALL | {"population": int(members), "seed": 1, "verbose": False}
    options |= {"learn_step": 32} if name == "ppo" else {}
    source = {"algorithm": {"name": name}, "training": {"eval_steps": 20}}
    source["training"] |= {"learning_delay": 0} if name == "dqn" else {}
    whole = agilerl.evolve(source, env, steps=128, run_dir=f"{name}{members}-whole", **options)
    stop = {"callback": lambda generation: generation.number == 2 and generation.stop()}
    agilerl.evolve(source, env, steps=128, run_dir=f"{name}{members}", **options | stop)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The resume")
        return [summary(whole), summary(agilerl.resume(f"{name}{members}", verbose=False))]


def replay_run(steps, members=3, capacity=999):
    """Starts or extends the run in `replay-run`."""
    seed()
    env, memory = vector(lambda: Anything(VECTOR, CHOICE)), ReplayBuffer(int(capacity))
    options = SHORT | {"max_steps": int(steps), "run_dir": "replay-run", "resume": True}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pop, fitnesses = DQN.train(
            env, DQN.population(env, int(members)), True, memory=memory, **options
        )
    return {
        "population": list(map(digest, pop)),
        "generations": len(fitnesses),
        "rows": memory.storage["obs"][: len(memory), 0].tolist(),
        "warnings": [str(w.message) for w in caught if "resume" in str(w.message)],
    }


def normalised_run(steps):
    """How many observations the statistics have seen."""
    env = vector(lambda: gym.wrappers.NormalizeObservation(Counting(4)))
    options = SHORT | {"max_steps": int(steps), "run_dir": "normalised-run", "resume": True}
    PPO.train(env, PPO.population(env, 2), **options)
    return round(env.get_attr("obs_rms")[0].count)


def with_workers():
    options = SMALL | {"population": 3, "steps": 64, "seed": 0, "learn_step": 32, "verbose": False}
    source = {"algorithm": {"name": "ppo"}, "training": {"eval_steps": 10}}
    return [
        summary(agilerl.evolve(source, "Pendulum-v1", env_workers=n, **options)) for n in (0, 1)
    ]


def front_door():
    """No seed is given, and only rank 0 has the manifest and the checkpoint."""
    os.makedirs("door")
    with contextlib.chdir("door"):
        if RANK == 0:
            Path("m.yaml").write_text("algorithm: {name: ppo, learn_step: 32}")
        options = SMALL | {"population": 3, "steps": 64, "verbose": False}
        first = agilerl.evolve("m.yaml", "CartPole-v1", **options)
        del options["net_config"]
        second = agilerl.evolve("m.yaml", "CartPole-v1", checkpoint=first.run_dir, **options)
        shown = io.StringIO()
        with contextlib.redirect_stdout(shown):
            status = cli.main(["resume", str(second.run_dir), "--total-timesteps", "96", "--json"])
        own = {"files": files(), "output": shown.getvalue(), "status": status}
    return own | {"common": [summary(first), summary(second), str(first.run_dir)]}


def bad_input():
    def fail(generation):
        if RANK == 1:
            raise KeyError("oops")

    env, options = vector(), SMALL | {"population": 2, "steps": 64, "verbose": False}
    if RANK == 0:
        Path("taken").write_text("")
    errors = [
        raised(agilerl.evolve, "ppo", "CartPole-v1", lr=-1, **options),
        raised(agilerl.evolve, "ppo", "CartPole-v1", run_dir="taken", **options),
        raised(agilerl.resume, "nowhere"),
        raised(PPO.train, env, PPO.population(env, 2 + RANK)),
        raised(PPO.train, env, PPO.population(env), callback=fail, run_dir="kept", **SHORT),
    ]
    pop, _ = PPO.train(env, PPO.population(env), run_dir="kept", resume=True, **SHORT)
    return {"errors": errors, "steps": pop[0].steps}


# Hand-written loops.


def hand_written():
    from agilerl.components.data import ReplayDataset
    from agilerl.components.sampler import Sampler

    seed(RANK)
    accelerator, memory = Accelerator(cpu=True), ReplayBuffer(99)
    pop = utils.create_population(
        "DQN", net(), {"BATCH_SIZE": 8}, VECTOR, CHOICE, population_size=2, accelerator=accelerator
    )
    result = {"processes": accelerator.num_processes, "created": list(map(digest, pop))}
    options = evolution(2, rand_seed=0, accelerator=accelerator)
    result["draws"] = [np.random.rand(), torch.rand(()).item()]
    rows = {name: part[0] for name, part in dqn_batch(pop[0], 1, 32).items()}
    memory.add(rows | {"reward": torch.full([32], float(RANK))})
    dataset = ReplayDataset(memory, 8)
    loader = accelerator.prepare(DataLoader(dataset, batch_size=None))
    sampler = Sampler(dataset=dataset, dataloader=loader)
    result["rewards"] = sampler.sample(3)["reward"].flatten().tolist()
    for fitness in ([8, 1], [0, 9]), ([0, 0], [0, 0]):
        for agent, own in zip(pop, fitness[RANK > 0], strict=True):
            agent.learn(sampler.sample(agent.batch_size))
            agent.fitness.append(own)
        result.setdefault("learned", list(map(weights, pop)))
        pop = utils.tournament_selection_and_mutation(
            pop, **options, env_name="hand", save_elite=True, accelerator=accelerator
        )
        result.setdefault("elite", pop[0].index)
    accelerator.wait_for_everyone()
    return result | {
        "evolved": list(map(digest, pop)),
        "wrote": Path("hand-elite_DQN.pt").exists(),
        "gathered": utils.gather_tensor(torch.tensor([RANK, 7]), accelerator).tolist(),
        "mean": utils.aggregate_metrics_across_gpus(accelerator, float(RANK)),
    }


def averaged(name, backend):
    """Whether half a batch on each of two ranks is the whole batch on one."""
    seed()
    subject, accelerator = SUBJECTS[name], Accelerator(cpu=True)
    agent = subject.make(accelerator=accelerator, backend=backend)
    alone, batch = agent.clone(wrap=False), subject.batch(agent, 1, 16)
    batch |= {"valid": torch.ones(1, 16, dtype=bool)} if name == "ppo" else {}
    half = {key: part[:, RANK::2] for key, part in batch.items()}
    for learner, rows in (agent, half), (alone, batch):
        for _ in range(3):
            cohort = learner._learning_cohort()
            cohort.use_rows([rows["obs"].shape[1]])
            subject.update(cohort, rows)
    torch.testing.assert_close(snapshot(agent), snapshot(alone), rtol=1e-3, atol=1e-5)
    return weights(agent)


def wrapping():
    def learn(agent):
        agent.learn({name: part[0] for name, part in dqn_batch(agent, 1, 8).items()})
        return weights(agent)

    seed(RANK)
    accelerator = Accelerator(cpu=True)
    agent = DQN.make(accelerator=accelerator)
    agent.save_checkpoint("own.pt")
    if RANK == 0:  # none of these waits for the other ranks
        DQN.make(accelerator=accelerator).clone()
        DQN.cls.load("own.pt", accelerator=accelerator)
    together = {
        "constructed": learn(agent),
        "cloned": learn(agent.clone()),
        "loaded": learn(DQN.cls.load("own.pt", accelerator=accelerator)),
        "stepped by hand": learn(HandStepped(VECTOR, CHOICE, accelerator=accelerator)),
    }
    agent.load_checkpoint("own.pt")
    together["loaded into"] = learn(agent)
    apart = {
        "wrap=False": learn(DQN.make(accelerator=accelerator, wrap=False)),
        "clone(wrap=False)": learn(agent.clone(wrap=False)),
        "deep copy": learn(copy.deepcopy(agent)),
        "loaded without": learn(DQN.cls.load("own.pt")),
    }
    agent.unwrap_models()
    apart["unwrapped"] = learn(agent)
    unlike = DQN.make(accelerator=accelerator, net_config=net([16 + RANK]))
    error = raised(learn, unlike)
    unlike.wrap_models()
    together["wrapped"] = learn(unlike)
    return {"together": together, "apart": apart, "error": error}


def ppo_by_hand():
    from agilerl.rollouts import collect_rollouts

    seed(RANK)
    env = vector()
    settings = {"num_envs": 2, "use_rollout_buffer": True, "target_kl": 1e-4, "update_epochs": 9}
    (agent,) = PPO.population(env, 1, accelerator=Accelerator(cpu=True), **settings)
    for _ in range(3):
        collect_rollouts(agent, env)
        agent.learn()
    return [weights(agent), updates(agent)]


# Faults. Each ends the job.


def fault(how, culprit, members=4):
    """The culprit fails in its second generation, and the others would never finish theirs."""

    class Fragile(Counting):
        def step(self, action):
            if armed and int(culprit) != RANK:
                time.sleep(0.5)
            elif armed and how == "raise":
                raise ConnectionError("the simulator went away")
            elif armed and how == "block":
                time.sleep(999)
            elif armed:
                armed.clear()
                os.kill(os.getpid(), getattr(signal, how))
            return super().step(action)

    armed, env = [], vector(Fragile)
    options = {"evo_steps": 512, "max_steps": 1024, "run_dir": "run", "resume": True}
    pop = DQN.population(env, int(members), learn_step=2)
    _, fitnesses = DQN.train(
        env, pop, callback=lambda _: how != "none" and armed.append(1), **options
    )
    return len(fitnesses)


def killed_elsewhere():
    """Rank 0 is in none of the library's calls when rank 1 dies."""
    join()
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(999)


def one_more_lesson():
    agent = DQN.make(accelerator=Accelerator(cpu=True))
    for _ in range(2 - RANK):
        agent.learn({name: part[0] for name, part in dqn_batch(agent, 1, 8).items()})


def unlike_rollouts():
    from agilerl.rollouts import collect_rollouts

    env, settings = vector(), {"num_envs": 2, "use_rollout_buffer": True}
    (agent,) = PPO.population(env, 1, accelerator=Accelerator(cpu=True), **settings)
    for _ in range(2):
        collect_rollouts(agent, env, n_steps=8 + 8 * RANK)
        agent.learn()


def linger(rank, seconds):
    join()
    time.sleep(float(seconds) * (int(rank) == RANK))
    return join().has_failed


if __name__ == "__main__":
    for call in sys.argv[1:]:
        name, *arguments = call.split(":")
        print("RESULT", json.dumps([call, globals()[name](*arguments)]), flush=True)
    print("RESULT", json.dumps(["ranks", [dist.get_rank(), dist.get_world_size()]]))
