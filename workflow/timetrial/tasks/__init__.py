"""One file a task. base.py says what a task defines, and study/tasks.py lists them all."""
