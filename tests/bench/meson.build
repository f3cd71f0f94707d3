if not is_variable('harness_dep')
  subdir_done()
endif

in_guest = get_option('board_tests')
bench_programs = { 'cgroup-load': [], 'overhead': libpmud_dep, 'reads': libpmud_dep, 'regions': libpmud_dep }
bench_programs += { 'first-scope': libpmud_dep, 'record': libpmud_dep, 'work': libpmud_dep }
papi = dependency('papi', required: false)
if papi.found()
  bench_programs += { 'papi': papi }
endif

foreach name, library : bench_programs
  executable('bench-' + name, name + '.c',
    include_directories: tree_include,
    dependencies: [library, threads],
    install: in_guest,
  )
endforeach
if in_guest
  install_data('bench-cgroups', 'bench-idle', 'bench-restart', 'budgets', install_dir: get_option('bindir'))
endif

if is_variable('instance_dep')
  benchmark('scale', executable('bench-scale', 'scale.c', dependencies: instance_dep),
    protocol: 'tap',
    env: system_env,
    depends: system_programs,
    timeout: 600,
  )
endif
