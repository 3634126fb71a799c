"""Records: their format, how they are read and written, and which of them are stale."""
