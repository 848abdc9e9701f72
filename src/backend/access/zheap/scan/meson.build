backend_sources += files(
  'zheap_detoast.c',
  'zheap_fetch.c',
  'zheap_indexfetch.c',
  'zheap_scan.c',
  'zheap_tupleslot.c',
)
