report_deps = [events_dep, libpmud_internal_dep, cc.find_library('m')]
report_lib = static_library('report',
  'cgroup_choice.c', 'cgroups.c', 'counter.c', 'explanation.c', 'feed.c', 'metric.c', 'ratio.c', 'region.c', 'regions.c', 'report.c', 'runs.c',
  'scope_state.c', 'watcher.c',
  dependencies: report_deps,
)
report_dep = declare_dependency(link_with: report_lib, dependencies: report_deps)
