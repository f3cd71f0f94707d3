pmuctl_sources = files(
  'ask.c',
  'cgroup_monitor.c',
  'child.c',
  'command_counters.c',
  'feed_monitor.c',
  'inspect.c',
  'interval.c',
  'main.c',
  'metric_choice.c',
  'metric_monitor.c',
  'options.c',
  'output/capacity.c',
  'output/advice.c',
  'output/cgroup_series.c',
  'output/changes.c',
  'output/counts.c',
  'output/distributions.c',
  'output/explanations.c',
  'output/explanation_text.c',
  'output/format.c',
  'output/grid.c',
  'output/histogram.c',
  'output/losses.c',
  'output/holdings.c',
  'output/metrics.c',
  'output/perf_columns.c',
  'output/prometheus.c',
  'output/region_grid.c',
  'output/series.c',
  'output/service_grid.c',
  'output/stream.c',
  'output/table.c',
  'passes.c',
  'perf_options.c',
  'preload.c',
  'region_monitor.c',
  'report_file.c',
  'selftest/capacity.c',
  'selftest/core.c',
  'selftest/counts.c',
  'selftest/host.c',
  'selftest/leases.c',
  'selftest/migration.c',
  'selftest/outcome.c',
  'selftest/pinned.c',
  'selftest/printout.c',
  'stat/cgroups.c',
  'stat/command.c',
  'stat/counters.c',
  'stat/cpus.c',
  'stat/details.c',
  'stat/process.c',
  'stat/run.c',
  'stat/threads.c',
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
  'selftest/arch' / arch_name + '.c',
)
pmuctl_deps = [
  events_dep,
  report_dep,
  dependency('json-c', version: '>= 0.14'),
  dependency('smartcols'),
]
pmuctl_args = ['-DPMUD_LIBDIR="@0@"'.format(prefix / get_option('libdir'))]

ncurses = dependency('ncursesw', required: get_option('top'))
if ncurses.found()
  pmuctl_sources += files('output/region_detail.c', 'output/screen.c', 'output/terminal.c', 'verbs/top.c')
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

pmuctl = executable('pmuctl', pmuctl_sources,
  c_args: pmuctl_args,
  dependencies: pmuctl_deps,
  install: true,
)

install_data('completion.bash',
  rename: 'pmuctl',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
