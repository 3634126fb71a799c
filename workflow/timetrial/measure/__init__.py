"""One timed run. Importing this package does not import torch."""
