"""A game day on one machine, played with the real commands."""
