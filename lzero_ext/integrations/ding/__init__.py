"""DI-engine: its config, its policy interface and its task pipeline."""
