"""Each algorithm's returns, without evolution, beside the published ones."""
