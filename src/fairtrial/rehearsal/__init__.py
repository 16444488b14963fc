"""Observing a recovery: running gates, serving them to an agent, and inspecting its work."""
