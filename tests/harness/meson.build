# Cases, checks and the root process. These build on any architecture.
cases_dep = declare_dependency(
  link_with: static_library('cases', 'process.c', 'runner.c', 'tasks.c', dependencies: base_dep, build_by_default: false),
  dependencies: base_dep,
)

# With the parts that know a PMU and its instructions (arch.h).
if host_machine.cpu_family() in ['aarch64', 'arm', 'ppc64', 'riscv64', 'x86_64']
  harness_dep = declare_dependency(
    link_with: static_library('harness', 'agreement.c', 'board.c', 'leases.c', 'root.c', 'wire.c',
      dependencies: [cases_dep, proto_dep],
      build_by_default: false,
    ),
    dependencies: [cases_dep, proto_dep],
  )
endif

subdir('fixtures')
