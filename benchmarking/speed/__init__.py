"""Speed and memory beside AgileRL and Stable-Baselines3: `python -m benchmarking.speed`."""
