if host_machine.cpu_family() not in ['aarch64', 'riscv64', 'x86_64']
  subdir_done()
endif

# The programs whose stacks are taken are built the same way whatever the build's options.
subject_args = ['-O2', '-g', '-fomit-frame-pointer', '-fno-sanitize=all', '-U_FORTIFY_SOURCE']
if host_machine.cpu_family() == 'aarch64'
  subject_args += '-mbranch-protection=standard'
endif
on_board = get_option('board_tests')

subject = executable('stacks-subject', 'subject.c',
  c_args: subject_args,
  link_args: '-fno-sanitize=all',
  dependencies: [threads, cc.find_library('dl', required: false)],
  install: on_board,
)
traced_deps = [cases_dep, report_dep]
test_unwind = executable('test-unwind', 'unwind.c', 'traced.c', dependencies: traced_deps, install: on_board)
if on_board
  subdir_done()
endif

stacks_env = environment({ 'STACKS_SOURCES': meson.current_source_dir() })
stacks_env.prepend('PATH', meson.current_build_dir())
test('unwind', test_unwind, depends: subject, env: stacks_env, protocol: 'tap', suite: 'unit', timeout: 300)
test('modules', executable('test-modules', 'modules.c', 'traced.c', dependencies: traced_deps),
  depends: subject,
  env: stacks_env,
  protocol: 'tap',
  suite: 'unit',
  timeout: 300,
)
