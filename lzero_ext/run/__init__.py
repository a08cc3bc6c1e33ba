"""What a run leaves behind and shows: its folder, checkpoints, curves, progress and summary."""
