# Before 1.7, libfdt has no pkg-config file.
fdt_dep = cc.find_library('fdt', has_headers: 'libfdt.h')

machine_lib = static_library('machine',
  'files.c', 'identity.c', 'load.c', 'machine.c', 'pmu.c', 'sysfs.c', 'words.c',
  'tree.c', 'tree_blob.c', 'tree_cpus.c', 'tree_tables.c',
  'compatibles.c', 'traits.c',
  dependencies: [base_dep, fdt_dep],
)
machine_dep = declare_dependency(link_with: machine_lib, dependencies: base_dep)
