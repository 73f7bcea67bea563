"""A regular package, so that no installed one named `benchmarks` can hide it from the tests."""
