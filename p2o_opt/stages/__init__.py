"""The work under each step of pipeline.py, and the values that pass between the steps."""
