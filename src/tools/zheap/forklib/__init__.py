"""The machinery behind the top-level Makefile; see doc/building.md."""
