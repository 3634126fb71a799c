"""Download a dataset, read its layout, and write one prepared store."""
