subdir('harness')
subdir('boards')
if not get_option('tests').disabled()
  subdir('names')
  subdir('unit')
  subdir('system')
endif
subdir('library')
subdir('model')
subdir('report')
subdir('bench')
if get_option('fuzz')
  subdir('fuzz')
endif
