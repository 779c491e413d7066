"""What a run leaves behind and shows: its folder, its records and its reporters.

Nothing here imports torch.
"""
