"""Ready sets of checks, metrics and rules. Declarations, never runners."""
