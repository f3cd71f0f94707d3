test('catalog', executable('catalog', 'catalog.c', dependencies: [cmocka, root_fixture_dep]),
  protocol: 'tap',
  env: { 'CMOCKA_MESSAGE_OUTPUT': 'TAP' },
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
