"""A reader for each file format. Each gives a `Raw` matrix, which `storage.read` makes a `Dataset`."""
