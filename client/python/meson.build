# pip builds the package with setup.py. This builds it for distributions, and for the tests.
python_dir = get_option('python_dir')
if python_dir == '' and (not get_option('tests').enabled() or meson.is_cross_build())
  subdir_done()
endif

python_headers = dependency('python3', version: '>= 3.10', include_type: 'system', required: python_dir != '')
if not python_headers.found()
  subdir_done()
endif

python_module = shared_module('_native', 'native/collections.c', 'native/followers.c', 'native/handles.c',
  'native/module.c', 'native/scopes.c',
  name_prefix: '',
  name_suffix: 'abi3.so',
  dependencies: [libpmud_dep, python_headers.partial_dependency(compile_args: true, includes: true)],
  install: python_dir != '',
  install_dir: python_dir / 'pmud',
)
if python_dir != ''
  install_subdir('pmud', install_dir: python_dir, exclude_directories: '__pycache__')
endif
