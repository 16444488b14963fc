"""Agents that work on files: a scratch workspace, the program that runs in it, and what it did."""
