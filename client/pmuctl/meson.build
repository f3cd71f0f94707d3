subdir('output')
subdir('selftest')

pmuctl_sources = output_sources + selftest_sources + files(
  'ask.c',
  'cgroup_monitor.c',
  'child.c',
  'command_counters.c',
  'feed_monitor.c',
  'inspect.c',
  'interval.c',
  'metric_choice.c',
  'metric_monitor.c',
  'options.c',
  'capacity.c',
  'holdings.c',
  'prometheus.c',
  'stream.c',
  'passes.c',
  'perf_options.c',
  'preload.c',
  'region_monitor.c',
  'report_file.c',
  'sources/cgroups.c',
  'sources/command.c',
  'sources/counters.c',
  'sources/cpus.c',
  'sources/details.c',
  'sources/process.c',
  'sources/run.c',
  'sources/threads.c',
  'verb.c',
  'verbs/access.c',
  'verbs/bandwidth.c',
  'verbs/bench.c',
  'verbs/check.c',
  'verbs/counters.c',
  'verbs/cpus.c',
  'verbs/diff.c',
  'verbs/encode.c',
  'verbs/events.c',
  'verbs/explain.c',
  'verbs/list.c',
  'verbs/metrics.c',
  'verbs/pmus.c',
  'verbs/refusals.c',
  'verbs/regions.c',
  'verbs/revoke.c',
  'verbs/run.c',
  'verbs/selftest.c',
  'verbs/show.c',
  'verbs/stat.c',
  'verbs/status.c',
  'verbs/watch.c',
)
pmuctl_deps = [
  events_dep,
  report_dep,
  dependency('json-c', version: '>= 0.14'),
]
pmuctl_args = ['-DPMUD_LIBDIR="@0@"'.format(prefix / get_option('libdir'))]

ncurses = dependency('ncursesw', required: get_option('top'))
if ncurses.found()
  pmuctl_sources += files('top/region_detail.c', 'top/screen.c', 'top/terminal.c', 'verbs/top.c')
  pmuctl_deps += ncurses
  pmuctl_args += '-DHAVE_TOP'
endif

microhttpd = dependency('libmicrohttpd', version: '>= 0.9.71', required: get_option('export'))
if microhttpd.found()
  pmuctl_sources += files('verbs/export.c')
  pmuctl_deps += microhttpd
  pmuctl_args += '-DHAVE_EXPORT'
  install_data('pmud.rules.yml', install_dir: get_option('datadir') / 'pmud/prometheus')
  install_data('pmud.dashboard.json', install_dir: get_option('datadir') / 'pmud/grafana')
endif

# Tests link all but main.c.
pmuctl_lib = static_library('pmuctl', pmuctl_sources, c_args: pmuctl_args, dependencies: pmuctl_deps)
pmuctl_dep = declare_dependency(link_with: pmuctl_lib, dependencies: pmuctl_deps)
pmuctl = executable('pmuctl', 'main.c', c_args: pmuctl_args, dependencies: pmuctl_dep, install: true)

install_data('completion.bash',
  rename: 'pmuctl',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
