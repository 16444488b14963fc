"""What a run leaves behind in `evidence/` and `.fairtrial/`."""
