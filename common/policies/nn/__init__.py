"""The layers and networks that policies and critics are built from."""
