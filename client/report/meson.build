report_deps = [events_dep, libpmud_internal_dep, cc.find_library('m'), dependency('json-c', version: '>= 0.14')]
report_lib = static_library('report',
  'baseline.c', 'explanation.c', 'files.c', 'losses.c', 'metric.c', 'region.c', 'regions.c', 'report.c', 'runs.c',
  'codec.c', 'comparison.c', 'saved.c', 'saved_format.c',
  dependencies: report_deps,
)
report_dep = declare_dependency(link_with: report_lib, dependencies: report_deps)
