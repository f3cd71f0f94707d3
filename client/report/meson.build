# The names of this architecture's system calls, from its headers.
calls = []
foreach line : run_command(cc.cmd_array(), get_option('c_args'), '-E', '-dM', '-include', 'sys/syscall.h',
                           '-xc', '/dev/null', check: true).stdout().split('\n')
  if line.startswith('#define SYS_')
    calls += '{ SYS_@0@, "@0@" },'.format(line.split()[1].substring(4))
  endif
endforeach
configure_file(input: 'calls.inc.in', output: 'calls.inc', configuration: { 'CALLS': '\n'.join(calls) })

report_deps = [
  events_dep,
  libpmud_internal_dep,
  cc.find_library('m'),
  dependency('json-c', version: '>= 0.14'),
  dependency('libdw'),
  dependency('libelf'),
  dependency('zlib'),
  cc.find_library('iberty', has_headers: 'libiberty/demangle.h', header_args: '-DHAVE_DECL_BASENAME=1'),
]
# On x86, gcc would copy and clear a report's large structs with `rep`, which is slower than the C library.
report_args = cc.get_supported_arguments('-mstringop-strategy=libcall')
report_lib = static_library('report',
  'baseline.c', 'explanation.c', 'files.c', 'histogram.c', 'losses.c', 'metric.c', 'packed.c', 'pool.c', 'region.c',
  'regions.c', 'report.c', 'runs.c', 'standstill.c',
  'elf_files.c', 'modules.c', 'symbols.c', 'unwind.c',
  'comparison.c', 'pairs.c', 'verdicts.c',
  'codec.c', 'saved.c', 'saved_format.c', 'saved_frames.c', 'saved_slow.c',
  'addresses.c', 'objects.c', 'places.c', 'stack.c', 'captures.c', 'span_stacks.c',
  c_args: report_args,
  dependencies: report_deps,
)
report_dep = declare_dependency(link_with: report_lib, dependencies: report_deps)
