"""Load, build, measure, choose, write. export.py takes those steps in order."""
