backend_sources += files(
  'zheap_apply.c',
  'zheap_buffer.c',
  'zheap_change.c',
  'zheap_fsm.c',
  'zheap_page.c',
  'zheap_revert.c',
  'zheap_rollback.c',
  'zheap_sweep.c',
  'zheap_tpd.c',
  'zheap_undo.c',
  'zheap_write.c',
  'zheap_xlog.c',
)
