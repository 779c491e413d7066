"""What is done before a run and with its results: check, evaluate, export, share, repeat, tune."""
