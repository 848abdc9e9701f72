backend_sources += files(
  'zed_ahead.c',
  'zed_fetch.c',
  'zed_keys.c',
  'zed_scan.c',
)
