"""Code that several layouts use."""
