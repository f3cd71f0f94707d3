libpmud_sources = files(
  'collections.c', 'entry.c', 'feed.c', 'lease.c', 'measure.c', 'odph.c', 'options.c', 'read.c', 'refresh.c',
  'region.c', 'region_file.c', 'region_open.c', 'registry.c', 'rings.c', 'scope.c', 'scope_collections.c', 'scope_counters.c',
  'scope_entries.c', 'scope_lease.c', 'scope_process.c', 'scope_quick.c', 'scope_settings.c', 'scope_thread.c',
  'scope_watch.c', 'slow.c', 'span.c',
  # Last, so that the small variables lie together before its table. A forked child copies each page it writes.
  'scope_names.c',
)

# The kernel keeps pointers into the library (rseq, the guard), so it is never unloaded; and nothing is
# bound lazily, so a first read is like any other.
libpmud = both_libraries('pmud', libpmud_sources, 'exported.c', wire[1],
  objects: [base_lib.extract_all_objects(recursive: false), proto_lib.extract_all_objects(recursive: false)],
  include_directories: tree_include,
  dependencies: [protobuf_c, threads],
  c_args: cc.get_supported_arguments('-fno-semantic-interposition'),
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'libpmud.map', '-Wl,-z,nodelete', '-Wl,-z,now'],
  link_depends: 'libpmud.map',
  version: '2.0.0',
  install: not meson.is_subproject() or get_option('default_library') != 'static',
)

libpmud_static_dep = declare_dependency(
  link_with: libpmud.get_static_lib(),
  include_directories: public_include,
  dependencies: [protobuf_c, threads],
)
libpmud_dep = get_option('default_library') == 'static' ? libpmud_static_dep : declare_dependency(
  link_with: libpmud.get_shared_lib(),
  include_directories: public_include,
  dependencies: threads,
)
meson.override_dependency('pmud', libpmud_dep)

# With the internal functions, for pmuctl and tests.
libpmud_internal_dep = declare_dependency(
  sources: wire[1],
  include_directories: tree_include,
  dependencies: libpmud_static_dep,
)

if get_option('board_tests')
  libpmud_unprotected_dep = declare_dependency(
    sources: files('../../base/arch/slot.c'),
    compile_args: '-DPMUD_UNPROTECTED',
    dependencies: libpmud_internal_dep,
  )
endif

import('pkgconfig').generate(libpmud.get_shared_lib(),
  name: 'pmud',
  description: 'Hardware performance counters, read inline',
)
