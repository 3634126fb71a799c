"""The input pipeline: from the prepared store to batches on the device."""
