backend_sources += files(
  'zheap_cleaner.c',
  'zheap_fill.c',
  'zheap_indexbuild.c',
  'zheap_indexclean.c',
  'zheap_prune.c',
  'zheap_repeat.c',
  'zheap_rewrite.c',
  'zheap_spool.c',
  'zheap_vacuum.c',
  'zheap_visit.c',
)
