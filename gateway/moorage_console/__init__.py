"""The web console: a client of the public API, which draws pages for a browser."""
