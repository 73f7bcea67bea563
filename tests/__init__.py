"""A regular package: a namespace one loses to any installed `tests`, such as that of folktables."""
