algorithm:
  name: DQN
  lr: 1e-3
  batch_size: 128
  learn_step: 4
  gamma: 0.99
  tau: 0.005
  double: true
environment:
  num_envs: 16
network:
  latent_dim: 64
  encoder_config: {hidden_size: [64]}  # Left out for image, Dict and Tuple observations.
  head_config: {hidden_size: [64]}
replay_buffer:
  max_size: 100_000
selection_strategy:
  tournament_size: 2
  elitism: true
mutation:
  probabilities: {no_mut: 0.4, arch_mut: 0.2, new_layer: 0.2, params_mut: 0.2, act_mut: 0, rl_hp_mut: 0.2}
  rl_hp_selection:
    lr: {min: 1e-4, max: 1e-2}
    batch_size: {min: 32, max: 512}
    learn_step: {min: 1, max: 16}
  mutation_sd: 0.1
  mutate_elite: false
training:
  max_steps: 200_000
  evo_steps: 10_000
  pop_size: 4
  eval_loop: 1
  learning_delay: 1_000
  eps_start: 1.0
  eps_end: 0.05
  eps_decay: 0.998
