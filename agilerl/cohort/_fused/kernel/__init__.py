"""Python that writes the kernel as LLVM's IR. It runs only when the cache does not hold the kernel.

Each function here runs once, and what it does to values is written down to be done later. So a
Python `if` or `for` is settled now, while `when`, `cases` and `loop` are the kernel's own.
"""
