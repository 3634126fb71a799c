"""Results in other people's formats: MLPerf logs and typed tables of times."""
