# Assembles the source tree and builds it as a subproject.

project('zheap',
  # project() looks for subprojects, so the tree must exist before it runs.
  # If assembling fails here, the second attempt below reports why.
  version: run_command('sh', '-c', '''
    tools=$MESON_SOURCE_ROOT/src/tools/zheap
    python3 -B "$tools/fork.py" assemble >&2
    sed -n 's/^version *= *//p' "$tools/postgresql.pin" ''', check: true).stdout().strip(),
  license: 'PostgreSQL',
  meson_version: '>=0.57',
  subproject_dir: 'stage',
  # A subproject cannot set these, so repeat PostgreSQL's choices.
  default_options: ['buildtype=debugoptimized', 'prefix=/usr/local/pgsql', 'b_pch=false'],
)

fs = import('fs')
fork = [find_program('python3', native: true), '-B', files('src/tools/zheap/fork.py')]

assembly = run_command(fork, 'assemble', check: false)
if assembly.returncode() != 0
  error('could not assemble the source tree:\n' + assembly.stderr())
endif

# Reading a file makes meson start again, and so assemble, when it changes.
inputs = run_command('find', 'patches', '-name', '[0-9]*.patch', check: true).stdout().split()
foreach input : inputs + ['src/tools/zheap/postgresql.pin']
  fs.read(input, encoding: 'latin-1')
endforeach

# meson cannot watch for new files, so every build looks for them.
custom_target('zheap-tree',
  output: 'zheap-tree',
  command: [fork, 'refresh-meson'],
  build_always_stale: true,
  build_by_default: true,
)

options = []
foreach line : fs.read('meson_options.txt').split('\n')
  if line.startswith('option(')
    name = line.split('\'')[1]
    if get_option(name) != ''
      options += name + '=' + get_option(name)
    endif
  endif
endforeach

subproject('postgresql', default_options: options)

# A subproject takes its defaults only once.  Refuse a later change, which
# would otherwise be ignored.
unchanged = run_command('sh', '-c',
  'test -f "$1" || printf %s "$2" >"$1"; test "$(cat "$1")" = "$2"',
  'sh', meson.current_build_dir() / 'zheap-options', ' '.join(options),
  check: false,
)
if unchanged.returncode() != 0
  error('to change an option of PostgreSQL after setup, use -Dpostgresql:NAME=VALUE or "meson setup --wipe"')
endif
