libsystemd = dependency('libsystemd', version: '>= 247')

host_lib = static_library('host',
  'access.c', 'child.c', 'credentials.c', 'fit.c', 'hardware.c', 'interrupt.c', 'leaders.c', 'life.c', 'loan.c',
  'log.c', 'mover.c', 'page.c', 'perf.c',
  'privilege.c', 'thread.c', 'probe.c', 'tracefs.c', 'watchdog.c',
  dependencies: [policy_dep, proto_dep, libsystemd, dependency('libcap')],
)
host_dep = declare_dependency(link_with: host_lib, dependencies: [policy_dep, proto_dep, libsystemd])
