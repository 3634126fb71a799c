"""One file a layout. Each has ANNOTATION, `recognise(folder)` and `read(folder)`."""
