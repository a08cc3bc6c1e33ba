"""Each outside system behind one door."""
