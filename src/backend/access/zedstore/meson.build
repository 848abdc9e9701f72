backend_sources += files(
  'zed_handler.c',
  'zed_map.c',
  'zed_views.c',
)

subdir('encoding')
subdir('file')
subdir('group')
subdir('pack')
subdir('scan')
