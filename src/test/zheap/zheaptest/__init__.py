"""Support code for the zheap test programs; see doc/testing.md."""
