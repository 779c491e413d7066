"""What a manifest key is called as a flag, as an argument of `evolve`, and in other libraries."""

# manifest key: its flag, its argument, then other names that people try
SPELLINGS = {
    "environment.name": ("env_id", "env", "env_name"),
    "environment.config": ("env_kwargs", "env_kwargs"),
    "environment.wrappers": ("wrapper", "wrappers"),
    "environment.num_envs": ("num_envs", "num_envs", "n_envs"),
    "environment.workers": ("env_workers", "env_workers", "num_workers", "n_workers"),
    "environment.backend": ("env_backend", "env_backend"),
    "data.source": ("data", "data", "dataset"),
    "self_play": ("self_play", "self_play", "selfplay"),
    "search.scheduler": ("scheduler", "scheduler"),
    "search.space": ("space", "space", "search_space"),
    "search.fitness": ("fitness", "fitness", "fitness_fn"),
    "search.size_penalty": ("size_penalty", "size_penalty"),
    "training.preset": ("preset", "preset"),
    "training.independent": ("independent", "independent"),
    "training.exp_name": ("exp_name", None),
    "training.torch_deterministic": ("torch_deterministic", None),
    "training.pop_size": ("population", "population", "population_size"),
    "training.max_steps": ("total_timesteps", "steps", "timesteps", "total_steps"),
    "training.evo_steps": ("evo_steps", "evo_steps", "metrics_interval"),
    "training.target_score": ("target", "target"),
    "training.seed": ("seed", "seed"),
    "training.device": ("device", "device", "cuda"),
    "training.backend": ("backend", "backend"),
    "training.precision": ("precision", "precision"),
    "training.checkpoint": ("checkpoint", "checkpoint"),
    "training.save_model": ("save_model", None),
    "training.learning_delay": (None, None, "learning_starts"),
    "training.eps_start": (None, None, "start_e"),
    "training.eps_end": (None, None, "end_e"),
    "algorithm.lr": ("learning_rate", "lr"),
    "network": (None, "net_config"),
    "replay_buffer.max_size": (None, None, "memory_size", "buffer_size"),
    "tracking.wandb": ("track", "track"),
    "tracking.tensorboard": ("tensorboard", None),
    "tracking.capture_video": ("capture_video", "capture_video"),
    "tracking.project": ("wandb_project_name", None, "wandb_project"),
    "tracking.entity": ("wandb_entity", None),
}
# Options of the built-in schedulers, which people try as flags and arguments.
SCHEDULER_OPTIONS = ("survivors", "grace", "fraction", "resample", "factor", "optimism")
# The keys of `data` that say how a bandit's table is read. Each is a flag and an argument too.
TABLE_OPTIONS = (
    "label",
    "ignore",
    "text",
    "decimal",
    "delimiter",
    "encoding",
    "header_line",
    "holdout",
)
SPELLINGS |= {f"data.{name}": (name, name) for name in TABLE_OPTIONS}
# Those that only a language model takes, each with its key.
LLM_OPTIONS = {
    **{
        name: f"llm.{name}"
        for name in (
            *("model", "model_kwargs", "trust_remote_code", "adapter", "system", "chat_template"),
            *("prompts", "max_turns", "skip_long"),
            *("prompt_column", "answer_column", "chosen_column", "rejected_column"),
        )
    },
    "eval_data": "data.eval_source",
    "subset": "data.subset",
    "split": "data.split",
}
# Those that only a coding agent takes.
TASK_OPTIONS = {
    "tasks": "tasks.source",
    "eval_tasks": "tasks.eval_source",
    "mount": "tasks.mounts",
    **{
        name: f"tasks.{name}"
        for name in (
            *("harness", "tool_parser", "sandbox", "sandbox_options", "rootfs", "timeout"),
            *("concurrency", "staleness", "screen", "warm_start"),
        )
    },
}
SPELLINGS |= {key: (name, name) for name, key in (LLM_OPTIONS | TASK_OPTIONS).items()}
SPELLINGS |= {"llm.model": ("model", "model", "model_name", "model_name_or_path")}
SPELLINGS |= {"llm.reward": ("reward", "reward", "reward_fn", "reward_funcs")}
# Settings of other libraries that no key here matches, each with what to know.
CONVERSIONS = {
    "grace": "It is an option of the scheduler's: search.options.grace.",
    "num_generations": "It is group_size here.",
    **dict.fromkeys(("max_completion_length", "max_new_tokens"), "It is max_output_tokens here."),
    "n_steps": "A rollout is num_steps for each environment, or learn_step in all.",
    "local_num_envs": "num_envs counts the environments of each member, on each process.",
    "teacher_policy_hf_repo": "It is teacher here, as hf://owner/name.",
    **dict.fromkeys(
        ("upload_model", "hf_entity"),
        "It is only a flag of the command. In Python, call agilerl.push(result.run_dir).",
    ),
    **dict.fromkeys(
        (
            *("per_buffer", "per_buffer_args", "n_step_buffer", "n_step_buffer_args"),
            *("hpo", "sync", "checkpoint_steps", "checkpoint_path", "overwrite_checkpoints"),
        ),
        "Only LocalTrainer.from_manifest reads it.",
    ),
}


def flag_for(key: str) -> str:
    """The flag that sets `key`, with underscores and without its dashes."""
    return SPELLINGS.get(key, (None,))[0] or key.removeprefix("algorithm.")


def argument_for(key: str) -> str | None:
    """The argument of `evolve` that sets `key`, if there is one."""
    if key.startswith("algorithm."):
        return key.removeprefix("algorithm.")
    return SPELLINGS.get(key, (None, None))[1]
