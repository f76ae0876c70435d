"""One module per format version of the lab book."""
