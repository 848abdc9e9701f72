backend_sources += files(
  'zheap_delta.c',
  'zheap_row.c',
)
