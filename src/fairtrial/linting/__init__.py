"""What makes a corpus easier to memorise than to learn. No I/O."""
