"""Start one run, supervise its processes, and write its record. It never imports torch."""
