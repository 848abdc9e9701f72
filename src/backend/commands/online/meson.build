backend_sources += files(
  'online_apply.c',
  'online_choose.c',
  'online_copy.c',
  'online_progress.c',
  'online_rewrite.c',
  'online_wait.c',
)
