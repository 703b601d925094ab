"""A fake editor and a fake provider, which the tests and the benchmarks share."""
