"""Tables to figures, sentences and the report."""
