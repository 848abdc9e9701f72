backend_sources += files(
  'zheap_enable.c',
  'zheap_handler.c',
)

subdir('index')
subdir('leftover')
subdir('lock')
subdir('maint')
subdir('modify')
subdir('page')
subdir('past')
subdir('row')
subdir('scan')
subdir('version')
