libsystemd = dependency('libsystemd', version: '>= 247')

host_lib = static_library('host',
  'access.c', 'fit.c', 'hardware.c', 'interrupt.c', 'log.c', 'page.c', 'perf.c', 'privilege.c', 'store.c',
  'thread.c', 'trial.c', 'watchdog.c',
  dependencies: [policy_dep, libpmud_internal_dep, libsystemd, dependency('libcap')],
)
host_dep = declare_dependency(link_with: host_lib, dependencies: [policy_dep, libpmud_internal_dep, libsystemd])
