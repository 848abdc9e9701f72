backend_sources += files(
  'zed_build.c',
  'zed_reader.c',
  'zed_standin.c',
  'zed_store.c',
)
