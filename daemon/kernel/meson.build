libsystemd = dependency('libsystemd', version: '>= 247')

kernel_lib = static_library('kernel',
  'access.c', 'child.c', 'credentials.c', 'fit.c', 'hardware.c', 'interrupt.c', 'leaders.c', 'life.c', 'premap.c',
  'log.c', 'helper_thread.c', 'page.c', 'perf.c',
  'privilege.c', 'thread.c', 'probe.c', 'tracefs.c', 'watchdog.c',
  dependencies: [policy_dep, proto_dep, libsystemd, dependency('libcap')],
)
kernel_dep = declare_dependency(link_with: kernel_lib, dependencies: [policy_dep, proto_dep, libsystemd])
