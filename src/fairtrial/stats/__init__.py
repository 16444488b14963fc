"""Paired statistics. Pure maths."""
