"""Actors record what happened: they step environments with the current policy and send the rows to the learner."""
