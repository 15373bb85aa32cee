"""Every limit on input. docs/limits.md has them as a table."""

MAX_TEXT_BYTES = 8_000_000  # of a profile, a YAML file, a dictionary, a manifest or a saved benchmark
