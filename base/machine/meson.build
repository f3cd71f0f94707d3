# Before 1.7, libfdt has no pkg-config file.
fdt_dep = cc.find_library('fdt', has_headers: 'libfdt.h')

machine_lib = static_library('machine',
  'compatibles.c', 'identity.c', 'machine.c', 'pmu.c', 'sysfs.c', 'tree.c', 'tree_blob.c', 'words.c',
  dependencies: [base_dep, fdt_dep],
)
machine_dep = declare_dependency(link_with: machine_lib, dependencies: base_dep)
