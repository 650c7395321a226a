"""One module a method, each with a `METHOD` record."""
