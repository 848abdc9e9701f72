backend_sources += files(
  'past_changes.c',
  'past_check.c',
  'past_clause.c',
  'past_order.c',
  'past_path.c',
  'past_policy.c',
  'past_reverse.c',
  'past_scan.c',
  'past_takeback.c',
)
