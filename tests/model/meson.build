# The model plays these architectures' read instructions. RISC-V's test runs on a board.
model_tests = { 'x86-64': ['hybrid', 'rdpmc'], 'riscv64': ['wrap'] }.get(arch_name, [])
if model_tests.length() == 0
  subdir_done()
endif

model_dep = declare_dependency(
  link_with: static_library('model', 'grant.c', 'kernel.c', 'trap.c', 'scenarios.c',
    c_args: get_option('b_sanitize') == 'none' ? [] : '-DSANITIZED',
    dependencies: [harness_dep, policy_dep],
  ),
  link_args: '-Wl,--wrap=ioctl,--wrap=syscall,--wrap=pmud_read_slow,--wrap=pmud_read_one_slow',
  dependencies: [libpmud_internal_dep, harness_dep, policy_dep, root_fixture_dep],
)
foreach name : model_tests
  program = executable('test-model-' + name, name + '.c', dependencies: model_dep, install: get_option('board_tests'))
  test('model-' + name, program, protocol: 'tap', suite: 'model', timeout: 300)
  if name == 'hybrid'
    test('model-hybrid-own-rseq', program,
      args: ['*_any_rdpmc', '*_never_faults'],
      env: { 'GLIBC_TUNABLES': 'glibc.pthread.rseq=0' },
      protocol: 'tap',
      suite: 'model',
      timeout: 300,
    )
  endif
endforeach
