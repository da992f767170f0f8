"""The families of policy. Actors rebuild one from its spec and never learn which algorithm trains it."""
