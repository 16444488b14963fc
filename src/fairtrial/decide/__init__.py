"""From scores to a verdict: vetoes, outcomes and labels. No I/O."""
