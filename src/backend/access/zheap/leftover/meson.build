backend_sources += files(
  'zheap_entries.c',
  'zheap_receipts.c',
  'zheap_worklist.c',
)
