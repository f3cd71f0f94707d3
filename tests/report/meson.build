# Made-up regions, with the outputs that show their slow spans.
pages_lib = static_library('pages', 'pages.c',
  objects: pmuctl.extract_objects(
    'output/advice.c', 'output/explanation_text.c', 'output/explanations.c', 'output/format.c', 'output/grid.c',
    'output/histogram.c', 'output/losses.c', 'output/prometheus.c', 'output/region_grid.c', 'output/series.c',
    'output/metrics.c', 'output/table.c', 'ask.c', 'verb.c',
  ),
  dependencies: pmuctl_deps,
)
pages_dep = declare_dependency(link_with: pages_lib, dependencies: pmuctl_deps)

report_outputs_dep = declare_dependency(link_with: static_library('report-outputs',
  objects: pmuctl.extract_objects('output/changes.c', 'output/counts.c', 'output/distributions.c'),
))

report_tests = {
  'cgroups': pmuctl.extract_objects('output/cgroup_series.c'),
  'explain': [],
  'counts': pmuctl.extract_objects('child.c', 'command_counters.c', 'output/counts.c', 'output/format.c', 'output/metrics.c', 'output/table.c', 'verb.c'),
  'regions': [],
  'comparison': [],
}
foreach name, objects : report_tests
  test('report-' + name, executable('report-' + name, name + '.c', objects: objects, dependencies: [cases_dep, pages_dep]),
    protocol: 'tap',
    suite: 'unit',
    timeout: 300,
  )
endforeach
