backend_sources += files(
  'zheap_entries.c',
  'zheap_worklist.c',
)
