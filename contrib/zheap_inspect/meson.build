zheap_inspect_sources = files(
  'inspect_page.c',
  'inspect_undo.c',
)

if host_system == 'windows'
  zheap_inspect_sources += rc_lib_gen.process(win32ver_rc, extra_args: [
    '--NAME', 'zheap_inspect',
    '--FILEDESC', 'zheap_inspect - show zheap pages and undo',])
endif

contrib_targets += shared_module('zheap_inspect',
  zheap_inspect_sources,
  kwargs: contrib_mod_args,
)

install_data(
  'zheap_inspect.control',
  'zheap_inspect--1.0.sql',
  kwargs: contrib_data_args,
)

tests += {
  'name': 'zheap_inspect',
  'sd': meson.current_source_dir(),
  'bd': meson.current_build_dir(),
  'regress': {
    'sql': [
      'zheap_inspect',
    ],
  },
  'isolation': {
    'specs': [
      'other_sessions',
    ],
  },
}
