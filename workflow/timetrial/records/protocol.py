"""The measurement protocol: the version number of how runs are measured."""

# Raising it makes every earlier record stale. Raise it only when a measurement would change: the
# samples, the arithmetic, or what a clock covers. tests/golden/ fails if that is forgotten.
PROTOCOL = 1
CODE = f"protocol-{PROTOCOL}"  # a new record's `hashes.code`

# The edition of the rules by which `tuned` chooses its settings. Records under an older one still
# count, but no run is added to them.
RULES = 5
# The edition of the way in which a command's samples are counted. Raising it makes no record stale.
COUNTING = 3
# The edition of the way to time a command's steps, those that wait for loader workers, and those
# of a Hugging Face model on a GPU.
TIMING = 2

SECONDS_WORTH_SAVING = 120  # a run that trains for longer saves a checkpoint after its last step
