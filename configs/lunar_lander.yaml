# agilerl train configs/lunar_lander.yaml
# Needs the box2d extra.
algorithm:
  name: DQN
  lr: 1e-3
  batch_size: 128
  double: true
environment:
  name: LunarLander-v3
  num_envs: 16
  config:
    enable_wind: false
network:
  latent_dim: 64
  encoder_config:
    hidden_size: [64]
  head_config:
    hidden_size: [64]
replay_buffer:
  max_size: 100_000
selection_strategy:
  tournament_size: 2
  elitism: true
mutation:
  probabilities:
    no_mut: 0.4
    arch_mut: 0.2
    new_layer: 0.2
    params_mut: 0.2
    act_mut: 0
    rl_hp_mut: 0.2
  rl_hp_selection:
    lr: {min: 1e-4, max: 1e-2}
    batch_size: {min: 32, max: 512}
training:
  max_steps: 200_000
  evo_steps: 10_000
  pop_size: 4
  seed: 0
