test_install_libs += shared_module('crash_point',
  files('crash_point.c'),
  kwargs: pg_test_mod_args,
)

test_install_libs += shared_module('damage',
  files('damage.c'),
  kwargs: pg_test_mod_args,
)

if host_system == 'linux'
  test_install_libs += shared_module('full_disk',
    files('full_disk.c'),
    kwargs: pg_test_mod_args,
  )
  test_install_libs += shared_module('late_clock',
    files('late_clock.c'),
    kwargs: pg_test_mod_args,
  )
endif
