"""Pieces that the task files share."""
