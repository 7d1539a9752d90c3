"""Work that the server repeats."""
