selftest_sources = files(
  'capacity.c',
  'core.c',
  'counts.c',
  'host.c',
  'leases.c',
  'migration.c',
  'outcome.c',
  'pinned.c',
  'printout.c',
  'arch' / arch_name + '.c',
)
