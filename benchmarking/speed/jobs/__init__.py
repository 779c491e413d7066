"""The code that runs on a library and is measured.

A job is a function that takes its own arguments, then the scale and the seed, and returns a
measurement. Editing a module here invalidates the stored results of the jobs that import it.
"""
