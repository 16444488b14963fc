"""fairtrial's speed beside a bare client and its peers. docs/speed.md has the method."""
