# A CNN policy solves Catch. Perfect play scores 1, and random play about -0.6.
algorithm:
  name: PPO
  lr: 3e-3
  learn_step: 960
  batch_size: 120
  update_epochs: 4
  gamma: 0.95
  gae_lambda: 0.8
  ent_coef: 0.005
  share_encoders: true
environment:
  name: benchmarking.tasks.pixels:benchmarking/Catch-v0
  num_envs: 32
network:
  latent_dim: 64
  encoder_config: {channel_size: [16], kernel_size: [4], stride_size: [2]}
  head_config: {hidden_size: [64]}
training:
  max_steps: 57_600
  evo_steps: 9_600
  pop_size: 1
  eval_envs: 200
