shipped_events = custom_target('shipped-events',
  input: files(
    'tables/bandwidth.json',
    'tables/intel.json',
    'tables/intel-amx.json',
    'tables/intel-goldencove.json',
    'tables/intel-goldmont.json',
    'tables/intel-icelake.json',
    'tables/intel-ivybridge.json',
    'tables/intel-nehalem.json',
    'tables/libpfm4-names.json',
    'tables/metrics.json',
    'tables/sifive.json',
    'tables/sifive-u74.json',
    # Of two entries with one name the earlier wins, so Crestmont's and Skymont's go before hybrid's,
    # and Golden Cove's before Ice Lake's.
    'tables/topdown-atom.json',
    'tables/topdown-crestmont.json',
    'tables/topdown-darkmont.json',
    'tables/topdown-goldencove.json',
    'tables/topdown-skymont.json',
    'tables/topdown-hybrid.json',
    'tables/topdown-icelake.json',
    'tables/topdown-neoverse.json',
    'tables/topdown-sandybridge.json',
    'tables/topdown-zen.json',
  ),
  output: 'shipped.c',
  command: [find_program('tables/embed.sh'), '@INPUT@'],
  capture: true,
)

# libpfm4 is opened on first use: its tables cost megabytes of relocated memory.
cc.has_header('perfmon/pfmlib.h', required: true)

events_lib = static_library('events',
  'tables/entry.c', 'tables/folders.c', 'tables/load.c', 'tables/lookup.c', shipped_events,
  'names/catalog.c', 'names/files.c', 'names/generic.c', 'names/list.c', 'names/pfm.c', 'names/quirks.c',
  'names/resolve.c', 'names/suggest.c', 'names/terms.c', 'names/vendor.c',
  'metrics/bind.c', 'metrics/constants.c', 'metrics/formula.c', 'metrics/list.c',
  c_args: '-DPMUD_DATADIR="@0@"'.format(prefix / get_option('datadir')),
  dependencies: [machine_dep, dependency('json-c', version: '>= 0.14'), cc.find_library('dl', required: false)],
)
events_dep = declare_dependency(link_with: events_lib, dependencies: machine_dep)

# The vendors' tables are Linux's work, so they come from a tree of it, with its licence.
if get_option('linux_tree') != ''
  fs = import('fs')
  linux_tree = meson.project_source_root() / fs.expanduser(get_option('linux_tree'))
  linux_tables = linux_tree / 'tools/perf/pmu-events/arch'
  if not fs.exists(linux_tables / 'x86/mapfile.csv')
    error('linux_tree has no', linux_tables / 'x86/mapfile.csv;', 'name the top folder of a Linux source tree')
  endif

  tables_folder = get_option('datadir') / 'pmud/events'
  foreach architecture : ['arm64', 'powerpc', 'riscv', 's390', 'x86']
    if fs.exists(linux_tables / architecture / 'mapfile.csv')
      install_subdir(linux_tables / architecture, install_dir: tables_folder, install_tag: 'events')
    endif
  endforeach
  foreach licence : ['COPYING', 'LICENSES/preferred/GPL-2.0']
    if fs.exists(linux_tree / licence)
      install_data(linux_tree / licence, install_dir: tables_folder, install_tag: 'events')
    endif
  endforeach

  linux_version = []
  foreach line : fs.exists(linux_tree / 'Makefile') ? fs.read(linux_tree / 'Makefile').split('\n') : []
    if linux_version.length() < 3 and line.split(' = ')[0] in ['VERSION', 'PATCHLEVEL', 'SUBLEVEL']
      linux_version += line.split(' = ')[-1]
    endif
  endforeach
  configure_file(
    input: 'tables/CREDITS.in',
    output: 'CREDITS',
    configuration: { 'VERSION': linux_version == [] ? 'of an unknown version' : '.'.join(linux_version) },
    install_dir: tables_folder,
    install_tag: 'events',
  )
endif
