"""A regular package, so that no installed one named `examples` can hide it from the tests."""
