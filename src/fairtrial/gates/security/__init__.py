"""check-security: secrets in any text, and dangerous calls in Python and JavaScript."""
