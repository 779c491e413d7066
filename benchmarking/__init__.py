"""Measurements of this library beside its peers. See docs/performance.md."""
