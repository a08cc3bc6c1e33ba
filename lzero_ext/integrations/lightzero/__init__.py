"""LightZero: its config keys, its presets, its networks and its files."""
