foreach name, objects : { 'summary': [] }
  test(name, executable(name, name + '.c', objects: objects, dependencies: [cases_dep, libpmud_internal_dep]),
    protocol: 'tap',
    suite: 'unit',
    timeout: 300,
  )
endforeach

unit_tests = {
  'base': base_dep,
  'config': declare_dependency(
    compile_args: '-DSHIPPED_CONFIG="@0@"'.format(meson.project_source_root() / 'systemd/pmud.conf'),
    link_args: '-Wl,--wrap=getgrnam,--wrap=getpwnam',
    dependencies: config_dep,
  ),
  'costs': kernel_dep,
  'cpu-group': declare_dependency(
    sources: [files('../../daemon/cpuwide/cpu_group.c', '../../daemon/cpuwide/split.c'), saved_state[1]],
    dependencies: kernel_dep,
  ),
  'frame': proto_dep,
  'harness': declare_dependency(compile_args: get_option('b_sanitize').contains('address') ? '-DWITH_ASAN' : []),
  'ledger': policy_dep,
  'plan': [policy_dep, root_fixture_dep],
  'sampled': [policy_dep, root_fixture_dep],
  'split': declare_dependency(sources: files('../../daemon/cpuwide/split.c'), dependencies: base_dep),
  'time-base': declare_dependency(link_args: '-Wl,--wrap=clock_gettime,--wrap=syscall', dependencies: kernel_dep),
  'fd-batch': declare_dependency(sources: files('../../daemon/store/fd_batch.c'), dependencies: proto_dep),
}
foreach name, dependencies : unit_tests
  test(name, executable(name, name + '.c', dependencies: [cases_dep, dependencies]),
    protocol: 'tap',
    suite: 'unit',
    timeout: 300,
  )
endforeach
