"""The prepared store: every layout converted to one form that a run reads quickly."""
