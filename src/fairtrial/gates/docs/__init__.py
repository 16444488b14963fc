"""check-docs: links in Markdown that lead nowhere."""
