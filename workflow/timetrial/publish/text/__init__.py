"""Results as sentences, and as numbers to cite in a paper."""
