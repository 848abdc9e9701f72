test_install_libs += shared_module('plain_am',
  files('plain_am.c', 'plain_executor.c'),
  kwargs: pg_test_mod_args,
)
