"""HTTP, and the model APIs on top of it."""
