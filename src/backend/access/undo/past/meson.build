backend_sources += files(
  'undo_commit.c',
  'undo_history.c',
  'undo_summary.c',
)
