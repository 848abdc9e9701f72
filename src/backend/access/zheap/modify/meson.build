backend_sources += files(
  'zheap_batch.c',
  'zheap_chunks.c',
  'zheap_insert.c',
  'zheap_logical.c',
  'zheap_place.c',
  'zheap_plain.c',
  'zheap_space.c',
  'zheap_toast.c',
  'zheap_update.c',
)
