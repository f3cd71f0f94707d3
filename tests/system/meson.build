if not is_variable('harness_dep') or not is_variable('pmud')
  subdir_done()
endif

hold = executable('hold', 'hold.c', dependencies: libpmud_internal_dep)
system_programs = [hold, pmuctl, pmud]
system_env = { 'HOLD': hold.full_path(), 'PMUCTL': pmuctl.full_path(), 'PMUD': pmud.full_path() }

instance_lib = static_library('instance', 'instance.c', 'listing.c', dependencies: [harness_dep, libpmud_internal_dep])
instance_dep = declare_dependency(link_with: instance_lib, dependencies: [harness_dep, libpmud_internal_dep])

system_tests = {}
foreach name : ['commands', 'counts', 'private', 'stat', 'usage', 'verbs']
  system_tests += { name: find_program(name + '.sh') }
endforeach
foreach name : ['churn', 'clients', 'faults', 'feeds', 'processes', 'queue', 'strangers', 'thread-events']
  system_tests += { name: executable(name, name + '.c', dependencies: instance_dep) }
endforeach

system_tests += { 'sharing': executable('sharing', 'sharing.c', dependencies: [instance_dep, server_dep]) }
foreach name : ['inviting', 'quotas', 'region-files', 'store']
  system_tests += { name: executable(name, name + '.c', dependencies: instance_dep) }
endforeach
foreach name : ['recorder-isolation', 'recorder-tables']
  system_tests += { name: executable(name, name + '.c', 'tables.c', dependencies: instance_dep) }
endforeach
foreach name : ['stack-rights', 'stack-stream']
  system_tests += { name: executable(name, name + '.c', 'tables.c', 'watched.c', dependencies: [instance_dep, pmuctl_dep]) }
endforeach
system_env += { 'FD_STORE': meson.project_source_root() / 'tests/harness/fd_store.py' }

spans = executable('spans', 'spans.c', dependencies: libpmud_internal_dep)
scoped = executable('scoped', 'scoped.c', dependencies: libpmud_internal_dep)
system_programs += [scoped, spans]
system_env += { 'SCOPED': scoped.full_path(), 'SPANS': spans.full_path() }
if get_option('examples') and ncurses.found()
  system_tests += { 'regions': find_program('regions.sh') }
  system_programs += examples
  system_env += { 'EXAMPLES': meson.project_build_root() / 'client/examples', 'LIBPMUD': libpmud.get_shared_lib().full_path() }
endif
if ncurses.found()
  requests = executable('requests', 'requests.c', dependencies: libpmud_internal_dep)
  system_programs += requests
  system_env += { 'REQUESTS': requests.full_path() }
  waits = executable('waits', 'waits.c', dependencies: libpmud_internal_dep)
  system_programs += waits
  system_env += { 'WAITS': waits.full_path() }
  system_tests += { 'explain': find_program('explain.sh') }
endif
if microhttpd.found() and ncurses.found()
  system_tests += { 'losses': find_program('losses.sh') }
  system_tests += { 'metrics': find_program('metrics.sh'), 'readers': find_program('readers.sh') }
endif
system_tests += { 'pictures': find_program('pictures.sh') }
if with_recorder
  long_spans = executable('long-spans', 'long-spans.c', '../../client/preload/turns.c', dependencies: libpmud_internal_dep, c_args: '-fno-optimize-sibling-calls')
  system_programs += long_spans
  system_env += { 'LONG_SPANS': long_spans.full_path() }
  system_tests += { 'span-stacks': find_program('span-stacks.sh') }
endif
system_tests += { 'saved': find_program('saved.sh') }
system_tests += { 'news': executable('news', 'news.c', dependencies: instance_dep) }
if microhttpd.found()
  system_tests += { 'prometheus': find_program('prometheus.sh') }
endif

# A sanitizer's library cannot follow ours into programs that were built without it.
if get_option('b_sanitize') == 'none'
  turns = executable('turns', 'turns.c', dependencies: libpmud_dep)
  system_tests += { 'run': find_program('run.sh') }
  nested = executable('nested', 'nested.c', dependencies: dependency('threads'))
  system_programs += [preload, turns, nested]
  system_env += { 'TURNS': turns.full_path(), 'NESTED': nested.full_path() }
endif

if add_languages('cpp', native: false, required: get_option('tests'))
  region_calls = executable('region-calls', 'region-calls.c', 'guard.cpp',
    dependencies: [cases_dep, libpmud_internal_dep],
    override_options: 'cpp_std=c++17',
  )
  test('region-calls', pmud,
    args: ['--no-switch', '--config', '/dev/null', '--allow=all', '--', region_calls],
    protocol: 'tap',
    suite: 'system',
    timeout: 600,
  )
endif

foreach name, program : system_tests
  test(name, program,
    protocol: 'tap',
    suite: name == 'churn' ? ['system', 'long'] : 'system',
    priority: name == 'churn' ? 1 : 0,
    is_parallel: name != 'store', # the fds that it stores count against the other tests' limit
    env: system_env,
    depends: system_programs,
    timeout: name == 'churn' ? 0 : 900, # churn ends itself if it makes no progress
  )
endforeach
