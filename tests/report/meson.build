report_tests = {
  'counts': pmuctl.extract_objects('child.c', 'command_counters.c', 'output/counts.c', 'output/format.c', 'output/metrics.c', 'output/table.c', 'verb.c'),
  'regions': [],
}
foreach name, objects : report_tests
  test('report-' + name, executable('report-' + name, name + '.c', objects: objects, dependencies: [cases_dep, pmuctl_deps]),
    protocol: 'tap',
    suite: 'unit',
    timeout: 300,
  )
endforeach
