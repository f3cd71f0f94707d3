libsystemd = dependency('libsystemd', version: '>= 247')

kernel_lib = static_library('kernel',
  'costs.c', 'hardware.c', 'helper_thread.c', 'log.c', 'page.c', 'perf.c', 'probe.c', 'process.c', 'self.c',
  'time_base.c', 'tracefs.c',
  dependencies: [policy_dep, proto_dep, libsystemd, dependency('libcap')],
)
kernel_dep = declare_dependency(link_with: kernel_lib, dependencies: [policy_dep, proto_dep, libsystemd])
