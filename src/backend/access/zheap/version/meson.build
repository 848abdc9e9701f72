backend_sources += files(
  'zheap_implied.c',
  'zheap_rowinfo.c',
  'zheap_versionlist.c',
  'zheap_view.c',
  'zheap_walk.c',
)
