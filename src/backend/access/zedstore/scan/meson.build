backend_sources += files(
  'zed_ahead.c',
  'zed_batch.c',
  'zed_fetch.c',
  'zed_keys.c',
  'zed_scan.c',
  'zed_vector.c',
)
