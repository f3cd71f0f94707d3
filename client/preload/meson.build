# It lies beside the system's libraries, so that LD_PRELOAD needs no path. Only the C library's names that it
# replaces are exported. Spans go through libpmud.so, so that a program which links that too has one of it.
preload = shared_module('pmud-preload', 'forward.c', 'loop.c', 'turns.c',
  dependencies: [proto_dep, cc.find_library('dl', required: false)],
  link_with: libpmud.get_shared_lib(),
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--exclude-libs,ALL', '-Wl,-z,nodelete', '-Wl,-z,now'],
  install: true,
  install_rpath: '$ORIGIN', # under any prefix, since a missing libpmud.so would stop the program
)
