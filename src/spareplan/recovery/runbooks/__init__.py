"""Runbooks: their format, and running one so that a crash loses nothing and no two run at once."""
