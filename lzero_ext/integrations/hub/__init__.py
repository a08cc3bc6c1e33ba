"""Agents to share: finding and saving them, in folders and on the Hugging Face Hub."""
