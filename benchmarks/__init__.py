"""timetrial against its peers, and against itself. docs/benchmarks.md has the method."""
