"""What runs in a model's own process.

This package imports nothing from the rest of the project and uses relative imports, so that `start.py` can
load it alone. The guard imports it too, so a model's library is imported only in the function that needs it.
"""
