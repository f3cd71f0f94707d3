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
    # Of two entries with one name the earlier holds, so Crestmont's go before hybrid's, and Golden Cove's before Ice Lake's.
    'tables/topdown-atom.json',
    'tables/topdown-crestmont.json',
    'tables/topdown-goldencove.json',
    'tables/topdown-hybrid.json',
    'tables/topdown-icelake.json',
    'tables/topdown-neoverse.json',
    'tables/topdown-sandybridge.json',
    'tables/topdown-zen.json',
  ),
  output: 'shipped.c',
  command: [find_program('embed.sh'), '@INPUT@'],
  capture: true,
)

# libpfm4 is opened on first use: its tables cost megabytes of relocated memory.
cc.has_header('perfmon/pfmlib.h', required: true)

events_lib = static_library('events',
  'aliases.c', 'auto.c', 'catalog.c', 'generic.c', 'list.c', 'listing.c', 'modifiers.c', 'quirks.c',
  'resolve.c', 'suggest.c', 'terms.c',
  'file_entry.c', 'file_find.c', 'file_load.c', 'file_names.c', 'pfm.c', 'recipes.c', 'vendor.c',
  'formula.c', 'formula_parse.c', 'leaders.c',
  'metric_bind.c', 'metric_constants.c', 'metric_file.c', 'metric_list.c',
  'models.c', 'sampled.c', shipped_events,
  dependencies: [machine_dep, dependency('json-c', version: '>= 0.14'), cc.find_library('dl', required: false)],
)
events_dep = declare_dependency(link_with: events_lib, dependencies: machine_dep)
