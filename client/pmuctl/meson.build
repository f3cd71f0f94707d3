pmuctl_sources = files(
  'amount.c',
  'ask.c',
  'capacity.c',
  'child.c',
  'format.c',
  'holdings.c',
  'inspect.c',
  'main.c',
  'meter.c',
  'options.c',
  'pace.c',
  'regions/digest.c',
  'regions/histogram.c',
  'regions/page.c',
  'regions/prometheus.c',
  'regions/series.c',
  'regions/watcher.c',
  'selftest/arch' / arch_name + '.c',
  'selftest/capacity.c',
  'selftest/counts.c',
  'selftest/host.c',
  'selftest/leases.c',
  'selftest/migration.c',
  'selftest/pinned.c',
  'selftest/report.c',
  'selftest/result.c',
  'selftest/target.c',
  'statement.c',
  'stream.c',
  'table.c',
  'tally.c',
  'verb.c',
  'window.c',
  'verbs/access.c',
  'verbs/bandwidth.c',
  'verbs/bench.c',
  'verbs/check.c',
  'verbs/counters.c',
  'verbs/cpus.c',
  'verbs/encode.c',
  'verbs/events.c',
  'verbs/list.c',
  'verbs/metrics.c',
  'verbs/pmus.c',
  'verbs/refusals.c',
  'verbs/regions.c',
  'verbs/revoke.c',
  'verbs/selftest.c',
  'verbs/show.c',
  'verbs/stat.c',
  'verbs/status.c',
  'verbs/watch.c',
)
pmuctl_deps = [
  events_dep,
  libpmud_internal_dep,
  cc.find_library('m'),
  dependency('json-c', version: '>= 0.14'),
  dependency('smartcols'),
]
pmuctl_args = []

ncurses = dependency('ncursesw', required: get_option('top'))
if ncurses.found()
  pmuctl_sources += files('top/grid.c', 'top/view.c', 'verbs/top.c')
  pmuctl_deps += ncurses
  pmuctl_args += '-DHAVE_TOP'
endif

microhttpd = dependency('libmicrohttpd', version: '>= 0.9.71', required: get_option('export'))
if microhttpd.found()
  pmuctl_sources += files('verbs/export.c')
  pmuctl_deps += microhttpd
  pmuctl_args += '-DHAVE_EXPORT'
  install_data('pmud.rules.yml', install_dir: get_option('datadir') / 'pmud/prometheus')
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
