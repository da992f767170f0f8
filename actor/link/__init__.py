"""The actor's connection to its learner."""
