"""Precisions that need no samples."""
