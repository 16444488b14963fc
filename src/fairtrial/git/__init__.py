"""Reading commits. Nothing here writes to a repository."""
