backend_sources += files(
  'undo_discard.c',
  'undo_erase.c',
  'undo_giveup.c',
  'undo_holders.c',
  'undo_horizon.c',
  'undo_limit.c',
  'undo_retain.c',
  'undo_standby.c',
)
