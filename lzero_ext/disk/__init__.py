"""Writing to disk safely: atomic files, stores of arrays, and outputs that replace nothing of the user's."""
