"""Adapters that turn a function, a command, a service or a model into an `Agent`."""
