"""One module for each layout, with ANNOTATION, `recognise(folder)` and `read(folder)`."""
