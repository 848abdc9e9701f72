backend_sources += files(
  'undo_append.c',
  'undo_clients.c',
  'undo_control.c',
  'undo_discard.c',
  'undo_horizon.c',
  'undo_queue.c',
  'undo_read.c',
  'undo_rollback.c',
  'undo_segment.c',
  'undo_worker.c',
  'undo_xact.c',
  'undo_xlog.c',
)
