backend_sources += files(
  'undo_clients.c',
  'undo_queue.c',
  'undo_rollback.c',
  'undo_xact.c',
)
