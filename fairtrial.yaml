# For the gates in `make lint`. import-linter checks the layers, several of which share a row.
exclude:
  - src/fairtrial/data/fixtures  # Broken on purpose.
