"""Drills: when each is due, running one, and keeping what it measured."""
