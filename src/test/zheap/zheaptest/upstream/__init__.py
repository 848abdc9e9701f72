"""PostgreSQL's own suites, run on zheap tables."""
