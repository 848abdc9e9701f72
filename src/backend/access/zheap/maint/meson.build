backend_sources += files(
  'zheap_cleaner.c',
  'zheap_indexbuild.c',
  'zheap_indexclean.c',
  'zheap_prune.c',
  'zheap_rewrite.c',
  'zheap_vacuum.c',
)
