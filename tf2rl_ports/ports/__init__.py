"""One folder per origin, behind a small contract and a lazy registry."""
