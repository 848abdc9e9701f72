backend_sources += files(
  'zheap_entrycheck.c',
  'zheap_keys.c',
  'zheap_recomputable.c',
  'zheap_relcache.c',
  'zheap_sieve.c',
  'zheap_spans.c',
)
