"""Models behind HTTP APIs. Importing this package imports no SDK."""
