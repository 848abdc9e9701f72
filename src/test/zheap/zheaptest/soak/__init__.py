"""A bank whose books must survive crashes and failovers."""
