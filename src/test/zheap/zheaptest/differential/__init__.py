"""Random concurrent schedules, run against twin heap and zheap tables."""
