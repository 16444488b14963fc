"""A verdict or a scorecard as one HTML page that needs no network."""
