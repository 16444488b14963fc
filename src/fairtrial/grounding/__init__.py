"""Searching a knowledge base, and checking what a reply says against the pages it cites."""
