backend_sources += files(
  'zed_directory.c',
  'zed_page.c',
  'zed_space.c',
  'zed_write.c',
)
