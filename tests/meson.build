subdir('boards') # first, for its harness
subdir('fixtures')
cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('names')
  subdir('unit')
  subdir('system')
endif
subdir('model')
subdir('report')
subdir('bench')
if get_option('fuzz')
  subdir('fuzz')
endif
