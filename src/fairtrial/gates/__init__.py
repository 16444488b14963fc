"""The gates: check-security, check-arch and check-docs. They read code and never run it."""
