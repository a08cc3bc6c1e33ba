"""Logged episodes, from arrays, tables and Minari, on their way into the replay buffer."""
