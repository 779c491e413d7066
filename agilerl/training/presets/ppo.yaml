algorithm:
  name: PPO
  lr: 1e-3
  batch_size: 128
  learn_step: 1024
  update_epochs: 4
  gamma: 0.99
  gae_lambda: 0.95
  clip_coef: 0.2
  ent_coef: 0.01
  vf_coef: 0.5
  max_grad_norm: 0.5
  share_encoders: false
environment:
  num_envs: 16
network:
  latent_dim: 64
  encoder_config: {hidden_size: [64]}  # Left out for image, Dict and Tuple observations.
  head_config: {hidden_size: [64]}
selection_strategy:
  tournament_size: 2
  elitism: true
mutation:
  probabilities: {no_mut: 0.4, arch_mut: 0.2, new_layer: 0.2, params_mut: 0.2, act_mut: 0, rl_hp_mut: 0.2}
  rl_hp_selection:
    lr: {min: 1e-4, max: 1e-2}
    batch_size: {min: 32, max: 512}
    ent_coef: {min: 1e-4, max: 0.1}
  mutation_sd: 0.1
  mutate_elite: false
training:
  max_steps: 200_000
  evo_steps: 10_240
  pop_size: 4
  eval_loop: 1
