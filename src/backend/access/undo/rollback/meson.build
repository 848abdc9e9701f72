backend_sources += files(
  'undo_clients.c',
  'undo_queue.c',
  'undo_removal.c',
  'undo_rollback.c',
  'undo_search.c',
  'undo_xact.c',
)
