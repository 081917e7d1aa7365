"""Functions that arrive over an API, with rule text in place of paths. For every front end."""
