"""Running a program where it can reach only what it is given."""
