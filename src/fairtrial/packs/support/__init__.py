"""Customer support: containment, escalation, and the anti-Goodhart rules."""
