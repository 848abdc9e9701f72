backend_sources += files(
  'zed_load.c',
  'zed_pack.c',
  'zed_publish.c',
  'zed_run.c',
  'zed_shrink.c',
  'zed_unpack.c',
  'zed_vacuum.c',
)
