"""A run around the loop: its folder, saves, checkpoints, replay files, curves, progress and guards."""
