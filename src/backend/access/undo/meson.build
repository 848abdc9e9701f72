backend_sources += files(
  'undo_funcs.c',
  'undo_stats.c',
  'undo_worker.c',
  'undo_xlog.c',
)

subdir('horizon')
subdir('rollback')
subdir('storage')
