on_board = get_option('board_tests')
if host_machine.cpu_family() not in ['aarch64', 'riscv64', 'x86_64'] or (get_option('tests').disabled() and not on_board)
  subdir_done()
endif

# The programs whose stacks are taken are built the same way whatever the build's options.
subject_args = ['-O2', '-g', '-fomit-frame-pointer', '-fno-sanitize=all', '-U_FORTIFY_SOURCE']
if host_machine.cpu_family() == 'aarch64'
  subject_args += '-mbranch-protection=standard'
endif

subject = executable('stacks-subject', 'subject.c',
  c_args: subject_args,
  link_args: '-fno-sanitize=all',
  dependencies: [threads, cc.find_library('dl', required: false)],
  install: on_board,
)
traced_deps = [cases_dep, report_dep]
test_unwind = executable('test-unwind', 'unwind.c', 'traced.c', dependencies: traced_deps, install: on_board)
# It links the library, which has the build's sanitizers.
with_spans = with_recorder and get_option('b_sanitize') == 'none'
if with_spans
  spans = executable('stacks-spans', 'spans.c', 'culprits.c', c_args: subject_args, dependencies: libpmud_internal_dep, install: on_board)
endif
if on_board
  install_data('stack-lines', '../harness/lib.sh', install_dir: get_option('bindir'))
  subdir_done()
endif

stacks_env = environment(system_env + { 'STACKS_SOURCES': meson.current_source_dir() })
stacks_env.prepend('PATH', meson.current_build_dir())
if with_spans
  culprits = shared_module('culprits', 'culprits.c', name_prefix: '', c_args: subject_args, include_directories: tree_include)
  stacks_env.set('CULPRITS', culprits.full_path())
  test('stack-lines', find_program('stack-lines'),
    depends: [spans, culprits, system_programs],
    env: stacks_env,
    protocol: 'tap',
    suite: 'system',
    timeout: 300,
  )
endif
test('unwind', test_unwind, depends: subject, env: stacks_env, protocol: 'tap', suite: 'unit', timeout: 300)
test('modules', executable('test-modules', 'modules.c', 'traced.c', dependencies: traced_deps),
  depends: subject,
  env: stacks_env,
  protocol: 'tap',
  suite: 'unit',
  timeout: 300,
)
