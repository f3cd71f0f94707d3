subdir('policy')
subdir('kernel')
subdir('store')
subdir('recorder')

server_lib = static_library('server',
  'store/admit.c', 'store/broker.c', 'store/exchange.c', 'store/fd_batch.c', 'store/holding.c',
  'store/refusals.c', 'store/store.c',
  'threads/command.c', 'threads/forwarded.c', 'threads/lease.c', 'threads/pending.c',
  'regions/file.c', 'regions/invitations.c', 'regions/processes.c', 'regions/search.c', 'regions/share.c',
  'regions/sum_file.c', 'regions/sums.c', 'regions/ticks.c',
  'cpuwide/counting.c', 'cpuwide/cpu_group.c', 'cpuwide/feed.c', 'cpuwide/guests.c', 'cpuwide/inputs.c',
  'cpuwide/parts.c', 'cpuwide/reading.c', 'cpuwide/sampler.c', 'cpuwide/shared_event.c', 'cpuwide/split.c',
  'server/connection.c', 'server/queries.c', 'server/requests.c', 'server/server.c', 'server/user.c', 'server/watch.c',
  saved_state,
  dependencies: [kernel_dep, recorder_dep],
)
server_dep = declare_dependency(link_with: server_lib, sources: saved_state[1], dependencies: kernel_dep)
config_dep = declare_dependency(sources: files('config.c'), dependencies: [policy_dep, dependency('inih')])
pmud = executable('pmud', 'main.c',
  dependencies: [config_dep, server_dep],
  install: true,
)
