"""Whether code written for AgileRL 2.7.1 runs here: `python -m benchmarking.dropin`."""
