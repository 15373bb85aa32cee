"""What travels with a model: its metadata, its bundle and its report."""
