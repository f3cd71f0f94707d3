# The public header decides, so that it and the library cannot disagree about an ABI such as x32.
arch_name = cc.get_define('PMUD_ARCH_NAME', prefix: '#include <pmud.h>', include_directories: public_include).strip('"')
threads = dependency('threads')

base_lib = static_library('base', 'cgroup.c', 'cpus.c', 'error.c', 'file.c', 'lock.c', 'program.c', 'text.c',
  'arch' / arch_name + '.c', 'arch/guard.c', 'arch/ring.c', 'arch/slot.c', 'arch/ticks.c', 'arch/traits.c',
  arch_name in ['power', 'other'] ? [] : 'arch' / arch_name + '.S',
  include_directories: tree_include,
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
base_dep = declare_dependency(link_with: base_lib, include_directories: tree_include, dependencies: threads)
