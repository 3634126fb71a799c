"""The acceptance kit: one file that tries timetrial on an offline machine."""
