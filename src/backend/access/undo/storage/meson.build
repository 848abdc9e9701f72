backend_sources += files(
  'undo_append.c',
  'undo_clock.c',
  'undo_control.c',
  'undo_events.c',
  'undo_growth.c',
  'undo_inventory.c',
  'undo_pool.c',
  'undo_read.c',
  'undo_segment.c',
  'undo_tablespace.c',
)
