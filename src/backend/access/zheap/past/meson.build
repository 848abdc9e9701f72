backend_sources += files(
  'zheap_asof.c',
  'zheap_changes.c',
  'zheap_oldvalues.c',
  'zheap_shelf.c',
  'zheap_trail.c',
)
