"""The code that runs on a library and is measured. Editing it invalidates stored results."""
