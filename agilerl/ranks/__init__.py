"""The processes of one launched job: joining them, messages between them, and their faults.

One process is the trivial case, and imports no torch for it.
"""

__all__: list[str] = []
