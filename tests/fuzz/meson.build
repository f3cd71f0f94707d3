names_fuzz_dep = declare_dependency(sources: 'names.c', dependencies: root_fixture_dep)
script_dep = declare_dependency(sources: 'script.c', dependencies: libpmud_internal_dep)
write_seeds = executable('write-seeds', 'write-seeds.c', dependencies: proto_dep)

# A target is NAME.c and a line here. It starts from the files in seeds/NAME/, and from any 'seeds' given.
# The functions named in 'wraps' are replaced by the target's own.
fuzz_targets = {
  'attr': {
    'dependencies': [policy_dep, root_fixture_dep],
    'seeds': custom_target(output: 'attr-seeds', command: [write_seeds, 'attr', '@OUTPUT@'], build_by_default: true),
  },
  'config': { 'dependencies': config_dep, 'wraps': ['getgrnam', 'getpwnam'] },
  'events': { 'dependencies': names_fuzz_dep },
  'formula': { 'dependencies': events_dep },
  'pages': { 'dependencies': pages_dep, 'wraps': ['sched_yield'] },
  'reply': {
    'dependencies': script_dep,
    'wraps': ['connect', 'ioctl', 'poll'],
    'seeds': custom_target(output: 'reply-seeds', command: [write_seeds, 'reply', '@OUTPUT@'], build_by_default: true),
  },
  'report': {
    'dependencies': [pages_dep],
    'seeds': meson.project_source_root() / 'tests/report/saved',
  },
  'request': {
    'dependencies': [script_dep, config_dep, server_dep, root_fixture_dep],
    'wraps': ['cgroups_check_machine', 'getpwuid', 'getsockopt', 'perf_open', 'thread_identity'],
    'seeds': custom_target(output: 'request-seeds', command: [write_seeds, 'request', '@OUTPUT@'], build_by_default: true),
  },
  'sysfs': { 'dependencies': names_fuzz_dep },
  'tree': { 'dependencies': names_fuzz_dep, 'seeds': fixture_trees },
}

foreach name, target : fuzz_targets
  link_args = ['-fsanitize=fuzzer']
  foreach function : target.get('wraps', [])
    link_args += '-Wl,--wrap=' + function
  endforeach
  program = executable('fuzz-' + name, name + '.c',
    dependencies: target['dependencies'],
    link_args: link_args,
  )
  test(name, find_program('run'),
    args: [program, meson.current_source_dir() / 'seeds' / name, target.get('seeds', [])],
    protocol: 'tap',
    suite: 'fuzz',
    timeout: 1800,
  )
endforeach
