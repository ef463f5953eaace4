"""A mixed load of every feature that knows what the server must hold, and the runs that use it."""
