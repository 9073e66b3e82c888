"""Handing the stores from one site to another."""
