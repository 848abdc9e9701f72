backend_sources += files(
  'zheap_row.c',
)
