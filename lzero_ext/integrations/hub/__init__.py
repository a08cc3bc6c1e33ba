"""Agents to share: our saved format, the Hugging Face Hub, and LightZero's files in both directions."""
