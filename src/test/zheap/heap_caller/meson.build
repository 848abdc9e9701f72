test_install_libs += shared_module('heap_caller',
  files('heap_caller.c'),
  kwargs: pg_test_mod_args,
)
