"""Verdicts and plans as terminal text and Markdown."""
