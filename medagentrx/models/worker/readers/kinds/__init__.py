"""The kinds of file, one to a module. Each is found by being here."""
