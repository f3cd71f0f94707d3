subdir('output')
subdir('selftest')

pmuctl_sources = output_sources + selftest_sources + files(
  'ask.c',
  'options.c',
  'sources/cgroup_choice.c',
  'sources/cgroups.c',
  'sources/child.c',
  'sources/command.c',
  'sources/feed.c',
  'sources/loop.c',
  'sources/metrics.c',
  'sources/overview.c',
  'sources/process.c',
  'sources/regions.c',
  'sources/scopes.c',
  'sources/stack_stream.c',
  'sources/threads.c', 'sources/unsupported.c',
  'sources/stacks.c', 'sources/watcher.c',
  'verbs/bench.c',
  'verbs/check.c',
  'verbs/daemon.c',
  'verbs/holdings.c',
  'verbs/machine.c',
  'verbs/metrics.c',
  'verbs/regions.c',
  'verbs/run.c',
  'verbs/saved.c',
  'verbs/selftest.c',
  'verbs/stat.c',
  'verbs/watch.c',
)
pmuctl_deps = [
  events_dep,
  report_dep,
  dependency('json-c', version: '>= 0.14'),
]
pmuctl_args = report_args + ['-DPMUD_LIBDIR="@0@"'.format(prefix / get_option('libdir'))]

ncurses = dependency('ncursesw', required: get_option('top'))
if ncurses.found()
  pmuctl_sources += files('top/terminal.c', 'top/view.c', 'verbs/top.c')
  pmuctl_deps += ncurses
  pmuctl_args += '-DHAVE_TOP'
endif

microhttpd = dependency('libmicrohttpd', version: '>= 0.9.71', required: get_option('export'))
if microhttpd.found()
  pmuctl_sources += files('verbs/export.c')
  pmuctl_deps += microhttpd
  pmuctl_args += '-DHAVE_EXPORT'
  install_data('pmud.rules.yml', 'pmud.servicemonitor.yml', install_dir: get_option('datadir') / 'pmud/prometheus')
  install_data('pmud.dashboard.json', install_dir: get_option('datadir') / 'pmud/grafana')
endif

# Tests link all but main.c.
pmuctl_lib = static_library('pmuctl', pmuctl_sources, c_args: pmuctl_args, dependencies: pmuctl_deps)
pmuctl_dep = declare_dependency(link_with: pmuctl_lib, dependencies: pmuctl_deps)
pmuctl = executable('pmuctl', 'verbs/main.c', c_args: pmuctl_args, dependencies: pmuctl_dep, install: true)

install_data('completion.bash',
  rename: 'pmuctl',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
