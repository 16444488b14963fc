"""check-arch: import cycles and layers."""
