backend_sources += files(
  'zheap_claim.c',
  'zheap_lock.c',
  'zheap_lockers.c',
)
