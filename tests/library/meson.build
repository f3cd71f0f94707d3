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

# The library inside programs that close its fds, take signals and end threads. These need a daemon.
if is_variable('instance_dep')
  plugin = shared_module('plugin', 'plugin.c', dependencies: libpmud_static_dep)
  programs = []
  foreach name : ['fds', 'scopes', 'signals', 'span-counts', 'threads']
    programs += executable('test-library-' + name, name + '.c',
      c_args: get_option('b_sanitize').contains('address') ? '-DWITH_ASAN' : [],
      dependencies: instance_dep,
    )
    test('library-' + name, programs[-1],
      protocol: 'tap',
      suite: ['system', 'library'],
      env: system_env + { 'PLUGIN': plugin.full_path() },
      depends: [plugin, pmuctl, pmud],
      timeout: 900,
    )
  endforeach
  alias_target('library-tests', programs, plugin)
endif
