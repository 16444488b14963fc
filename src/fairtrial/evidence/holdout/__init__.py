"""The sealed holdout: its file, its looks, and the exchange of one family for another."""
