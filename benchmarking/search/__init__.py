"""Does evolution pay? Schedulers beside random search and Optuna, for the same steps."""
