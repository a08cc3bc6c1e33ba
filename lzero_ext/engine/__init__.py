"""The DI-engine policy, the stages of the pipeline, and the training loop (`trainer.py`)."""
