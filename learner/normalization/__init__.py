"""Running statistics that make learning independent of the units of observations and rewards."""
