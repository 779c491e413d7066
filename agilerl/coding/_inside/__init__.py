"""Programs that run in a sandbox. They use the standard library of any Python from 3.8 on."""
