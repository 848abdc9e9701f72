backend_sources += files(
  'zheap_digest.c',
  'zheap_history.c',
  'zheap_implied.c',
  'zheap_rowinfo.c',
  'zheap_view.c',
  'zheap_viewcache.c',
  'zheap_visibility.c',
  'zheap_walk.c',
)
