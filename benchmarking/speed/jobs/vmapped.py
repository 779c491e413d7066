"""Rejax's PPO, with one vmapped seed for each member of `ppo-cartpole`, compiled as one program."""

import time
from typing import Any

from benchmarking.workloads import GENERATIONS, NUM_ENVS, WORKLOADS

_, ENV_NAME, SETTINGS, _, MEMBERS, EVO_STEPS, _ = WORKLOADS["ppo-cartpole"]
# Its actor and critic share no encoder. At these widths they have a member's parameters, to 0.3%.
HIDDEN = (64, 96)


def ppo(scale: float, seed: int) -> dict[str, Any]:
    import jax
    from rejax import PPO
    from rejax.evaluate import evaluate

    def lengths_and_returns(algorithm: PPO, state: Any, key: jax.Array) -> tuple[jax.Array, ...]:
        env, settings = algorithm.env, algorithm.env_params
        act = algorithm.make_act(state)
        return evaluate(act, key, env, settings, NUM_ENVS, settings.max_steps_in_episode)

    algorithm = PPO.create(
        env=ENV_NAME,
        agent_kwargs={"hidden_layer_sizes": HIDDEN, "activation": "relu"},
        total_timesteps=int(EVO_STEPS * GENERATIONS * scale),
        num_envs=NUM_ENVS,
        num_steps=SETTINGS["LEARN_STEP"] // NUM_ENVS,
        num_minibatches=SETTINGS["LEARN_STEP"] // SETTINGS["BATCH_SIZE"],
        num_epochs=SETTINGS["UPDATE_EPOCHS"],
        learning_rate=SETTINGS["LR"],
        max_grad_norm=0.5,
        eval_freq=EVO_STEPS,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lengths_and_returns)
    keys = jax.random.split(jax.random.PRNGKey(seed), MEMBERS)

    start = time.perf_counter()
    train = jax.jit(jax.vmap(algorithm.train)).lower(keys).compile()
    compiled = time.perf_counter()
    state, (lengths, returns) = jax.block_until_ready(train(keys))  # [seed, evaluation, episode]
    seconds = time.perf_counter() - compiled

    updates = int(state.actor_ts.step.sum())  # The critic's optimizer steps with the actor's.
    parameters = sum(
        p.size for p in jax.tree.leaves((state.actor_ts.params, state.critic_ts.params))
    )
    return {
        "seconds": seconds,
        "compile_seconds": compiled - start,
        "env_steps": int(state.global_step.sum()),
        "updates": updates,
        "update_rows": updates * algorithm.minibatch_size,
        "eval_episodes": lengths.size,
        "eval_steps": int(lengths.sum()),
        "best_fitness": float(returns[:, -1].mean(1).max()),
        "first_parameters": parameters,
        "mean_parameters": parameters,
    }
