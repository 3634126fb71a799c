"""Time the user's own command. measure/hook/ is the part that runs inside its Python."""
