"""Writing and checking bundles, and their HTML report. The code that runs in a bundle is in inference/."""
