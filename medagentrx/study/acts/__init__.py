"""What can be asked of a study. Each act is one request type, which declares itself and handles itself.

To add an act:

1. Write a module here, with a subclass of `Act`. Give it fields, a `route` and a `run` method. The server
   finds it by its being here, and derives the route, the form and their description. So does the client.
2. Add a method that builds the request to `study/methods.py`.
3. Add a command that calls the method to `cli/commands/`.
"""
