"""Trials in SQLite."""
