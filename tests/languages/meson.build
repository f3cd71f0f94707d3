if not is_variable('system_env') or not add_languages('cpp', native: false, required: false)
  subdir_done()
endif

owners = executable('owners', 'owners.cpp', dependencies: libpmud_dep, override_options: 'cpp_std=c++17')
language_tests = { 'cpp': [owners] }

# A library with a sanitizer cannot be loaded into a program that has none.
if get_option('tests').enabled() and get_option('b_sanitize') == 'none' and not meson.is_cross_build()
  if is_variable('python_module')
    language_tests += { 'python': [python_module] }
  endif
  if find_program('cargo', required: false).found()
    language_tests += { 'rust': [libpmud.get_shared_lib()] }
  endif
endif

foreach name, needed : language_tests
  test(name, find_program(name + '.sh'),
    protocol: 'tap',
    suite: 'languages',
    env: system_env + { 'BUILD': meson.project_build_root() },
    depends: system_programs + needed,
    timeout: 900,
  )
endforeach
