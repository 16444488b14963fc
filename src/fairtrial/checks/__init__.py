"""Scorers: pure functions of a case and a trial."""
