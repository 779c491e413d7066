"""The fused CPU back end: an algorithm's update, traced once and run without Python.

`trace` runs a function on `symbols`, which leaves a graph of `scalars` for one row. `assemble`
turns that into a tape of instructions, and a `program` gives the tape a cohort's weights. The one
`kernel`, which `machine` compiles and caches, runs any tape. `layout` is what they all agree on.
"""
