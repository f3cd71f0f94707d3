test('catalog', executable('catalog', 'catalog.c', dependencies: [cases_dep, root_fixture_dep]),
  protocol: 'tap',
  suite: 'names',
  timeout: 300,
)

python = find_program('/usr/bin/python3', 'python3', required: get_option('tests'), disabler: true)
foreach name : ['against_dtc', 'against_perf', 'captures', 'event_files', 'intel', 'syntax', 'sysfs', 'trees']
  test(name, python,
    args: ['-B', files(name + '.py')],
    env: { 'PMUCTL': pmuctl.full_path() },
    depends: pmuctl,
    protocol: 'tap',
    suite: name == 'against_dtc' ? ['names', 'long'] : 'names',
    timeout: 900,
  )
endforeach
