# The library as it will be one day: compiled against a header in which both structs have one more field.
grown_header = custom_target('grown-header',
  input: '../../include/pmud.h',
  output: 'grown-pmud.h',
  command: ['sed', '-E', '/^struct pmud_(options|counter) [{]/,/^[}];/s/^[}];/uint64_t added; };/', '@INPUT@'],
  capture: true,
)
test('library-growth',
  executable('test-library-growth', 'growth.c', libpmud_sources, grown_header,
    c_args: ['-DPMUD_COLD=', '-include', grown_header.full_path()],
    dependencies: harness_dep,
  ),
  protocol: 'tap',
  suite: 'unit',
)

test('library-methods', executable('test-library-methods', 'methods.c', dependencies: harness_dep),
  protocol: 'tap',
  suite: 'unit',
)

test('library-entries',
  executable('test-library-entries', 'entries.c',
    link_args: '-Wl,--wrap=pmud_slow_log_add',
    dependencies: [harness_dep, libpmud_internal_dep],
  ),
  protocol: 'tap',
  suite: 'unit',
)

# The library inside programs that close its fds, take signals and end threads. These need a daemon.
if is_variable('instance_dep')
  plugin = shared_module('plugin', 'plugin.c', dependencies: libpmud_static_dep)
  programs = []
  names = ['fds', 'invitations', 'jumps', 'recorder', 'scope-counts', 'scopes', 'signals', 'span-counts', 'threads']
  # A sanitizer makes system calls of its own, and needs more memory than the lowest limits leave.
  if get_option('b_sanitize') == 'none'
    names += ['limits', 'sandbox']
    test('library-hosts', find_program('hosts.sh'),
      protocol: 'tap',
      suite: ['system', 'library'],
      env: system_env + { 'BUILD': meson.project_build_root() },
      depends: [libpmud, preload, pmuctl, pmud],
      timeout: 900,
    )
  endif
  foreach name : names
    programs += executable('test-library-' + name, name + '.c',
      c_args: get_option('b_sanitize').contains('address') ? '-DWITH_ASAN' : [],
      dependencies: instance_dep,
    )
    # These run a second time, with a daemon that has no recorder.
    foreach suffix : name in ['invitations', 'sandbox', 'scopes'] ? ['', '-rings'] : ['']
      test('library-' + name + suffix, programs[-1],
        protocol: 'tap',
        suite: ['system', 'library'],
        env: system_env + { 'PLUGIN': plugin.full_path() } + (suffix == '' ? {} : { 'RINGS': 'yes' }),
        depends: [plugin, pmuctl, pmud],
        timeout: 900,
      )
    endforeach
  endforeach
  alias_target('library-tests', programs, plugin)
endif
