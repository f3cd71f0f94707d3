test('catalog', executable('catalog', 'catalog.c', dependencies: [cases_dep, root_fixture_dep]),
  protocol: 'tap',
  suite: 'names',
  timeout: 300,
)

python = find_program('/usr/bin/python3', 'python3', required: get_option('tests'), disabler: true)
foreach name : [
  'against_dtc', 'against_jevents', 'against_perf', 'captures', 'event_files', 'intel', 'syntax', 'sysfs', 'tables',
  'trees',
]
  test(name, python,
    args: ['-B', files(name + '.py')],
    env: { 'PMUCTL': pmuctl.full_path() },
    depends: pmuctl,
    protocol: 'tap',
    suite: name in ['against_dtc', 'against_jevents'] ? ['names', 'long'] : 'names',
    timeout: 900,
  )
endforeach

evaluate = executable('evaluate', 'evaluate.c', dependencies: events_dep)
test('metrics', python,
  args: ['-B', files('metrics.py')],
  env: { 'PMUCTL': pmuctl.full_path(), 'EVALUATE': evaluate.full_path() },
  depends: [pmuctl, evaluate],
  protocol: 'tap',
  suite: ['names', 'long'],
  timeout: 900,
)
