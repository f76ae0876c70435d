"""The figures of a bilinear run, for `labbook plot --figure`."""
