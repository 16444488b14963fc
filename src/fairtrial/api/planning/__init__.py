"""From an experiment file to a frozen `Plan`."""
