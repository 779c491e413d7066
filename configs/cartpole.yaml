# agilerl train configs/cartpole.yaml
# Whatever a manifest leaves out comes from the algorithm's preset.
algorithm:
  name: PPO
environment:
  name: CartPole-v1
training:
  max_steps: 100_000
  pop_size: 8
  seed: 0
