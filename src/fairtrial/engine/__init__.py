"""Scheduling, retrying and scoring trials."""
