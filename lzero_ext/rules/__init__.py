"""Learns how an observation of discrete values changes, as decision trees that predict the next one cell by cell."""
