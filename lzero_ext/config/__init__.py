"""Typed, frozen, validated settings, and the files, overrides and presets that they come from."""
