shipped_events = custom_target('shipped-events',
  input: files(
    '../data/events/bandwidth.json',
    '../data/events/intel.json',
    '../data/events/intel-amx.json',
    '../data/events/intel-goldencove.json',
    '../data/events/intel-goldmont.json',
    '../data/events/intel-icelake.json',
    '../data/events/intel-ivybridge.json',
    '../data/events/intel-nehalem.json',
    '../data/events/libpfm4-names.json',
    '../data/events/sifive.json',
    '../data/events/sifive-u74.json',
  ),
  output: 'shipped.c',
  command: [find_program('../data/embed.sh'), '@INPUT@'],
  capture: true,
)

# libpfm4 is opened on first use: its tables cost megabytes of relocated memory.
cc.has_header('perfmon/pfmlib.h', required: true)

events_lib = static_library('events',
  'aliases.c', 'catalog.c', 'generic.c', 'list.c', 'modifiers.c', 'resolve.c', 'suggest.c', 'terms.c',
  'file_entry.c', 'file_load.c', 'file_names.c', 'pfm.c', 'recipes.c', 'vendor.c',
  '../data/models.c', '../data/sampled.c', shipped_events,
  dependencies: [discovery_dep, dependency('json-c', version: '>= 0.14'), cc.find_library('dl', required: false)],
)
events_dep = declare_dependency(link_with: events_lib, dependencies: discovery_dep)
