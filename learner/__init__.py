"""The learner decides what experience means: it stores it, trains on it and publishes the policy."""
