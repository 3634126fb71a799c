"""Examples with inputs and outputs: from the rows of a file to arrays of tokens or sound."""
