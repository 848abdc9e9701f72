backend_sources += files(
  'zed_load.c',
  'zed_pack.c',
  'zed_shrink.c',
  'zed_unpack.c',
  'zed_vacuum.c',
)
