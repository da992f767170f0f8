"""Where experience waits, and the rules for when actors may add to it and when updates are due."""
