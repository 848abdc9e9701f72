backend_sources += files(
  'undo_recovery.c',
  'undo_views.c',
  'undo_worker.c',
)

subdir('horizon')
subdir('past')
subdir('rollback')
subdir('storage')
