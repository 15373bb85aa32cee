"""What goes into a model: its preprocessing, and samples from files or synthetic."""
