if not is_variable('harness_dep')
  subdir_done()
endif

if not get_option('board_tests')
  # The sanitizers make system calls of their own, which some cases forbid.
  if get_option('b_sanitize') == 'none' and not get_option('tests').disabled()
    test('real-pmu', pmud,
      args: [
        '--no-switch', '--allow=all', '--', files('native'), pmuctl,
        executable('test-lease', 'lease.c', dependencies: [harness_dep, libpmud_static_dep]),
        executable('direct-open', 'direct-open.c'),
      ],
      protocol: 'tap',
      suite: 'system',
      timeout: 900,
    )
    foreach name : ['auto', 'causes', 'recorder', 'rings']
      test(name, find_program('native-os'),
        args: [pmud, pmuctl, executable('test-' + name, name + '.c', dependencies: [harness_dep, libpmud_static_dep])],
        protocol: 'tap',
        suite: 'system',
        timeout: 900,
      )
    endforeach
    test('forward', find_program('native-forward'),
      args: [pmud, pmuctl, executable('test-forward', 'forward.c', dependencies: [harness_dep, libpmud_dep])],
      depends: preload,
      protocol: 'tap',
      suite: 'system',
      timeout: 900,
    )
    test('real-pmu-skips', find_program('native-test.sh'), protocol: 'tap', suite: 'system')
    test('lab-boot', find_program('../lab/boot-test.sh'), protocol: 'tap', suite: 'system', timeout: 300)
  endif
  subdir_done()
endif

install_data('suites', 'with-service', install_dir: get_option('bindir'))

# NAME.c becomes test-NAME on the guest's PATH.
board_programs = [
  'access', 'auto', 'causes', 'cgroups', 'check', 'chips', 'clients', 'counts', 'feeds', 'guard', 'hybrid', 'lease', 'ledger', 'loss',
  'metrics', 'mixtures', 'module', 'process', 'random', 'recorder', 'regions', 'revoke', 'rings', 'scopes', 'selftest', 'service', 'ticks', 'x86',
]
foreach name : board_programs
  executable('test-' + name, name + '.c', dependencies: [harness_dep, libpmud_dep], install: true)
endforeach

if host_machine.cpu_family() == 'x86_64'
  executable('test-virtual', 'virtual.c', dependencies: [harness_dep, libpmud_dep], install: true)
  executable('virtual-pmu', 'virtual-pmu.c', include_directories: tree_include, install: true)
endif

executable('test-registers', 'registers.c', dependencies: [harness_dep, libpmud_internal_dep], install: true)
executable('test-unprotected', 'hybrid.c', dependencies: [harness_dep, libpmud_unprotected_dep], install: true)

# These start daemons of their own, from $PMUD.
foreach name : ['stack-rights', 'stack-stream']
  executable('test-' + name, '../system' / name + '.c',
    '../system/instance.c', '../system/listing.c', '../system/tables.c', '../system/watched.c',
    dependencies: [harness_dep, libpmud_internal_dep, pmuctl_dep],
    install: true,
  )
endforeach

executable('test-forward', 'forward.c', dependencies: [harness_dep, libpmud_dep], install: true)
papi = dependency('papi', required: false)
if papi.found()
  executable('papi-loop', 'papi-loop.c', include_directories: tree_include, dependencies: papi, install: true)
  install_data('unmodified', '../harness/lib.sh', install_dir: get_option('bindir'))
endif
