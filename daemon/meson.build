subdir('policy')
subdir('kernel')
subdir('store')

server_lib = static_library('server',
  'store/admit.c', 'store/broker.c', 'store/description.c', 'store/holding.c', 'threads/lease.c', 'store/message.c',
  'regions/parking.c', 'threads/pending.c', 'store/refusal.c', 'regions/region.c', 'regions/region_copy.c', 'regions/region_file.c',
  'threads/forwarded.c', 'threads/target_command.c', 'threads/target_forwarded.c', 'threads/target_process.c',
  'threads/target_thread.c', 'cpuwide/counting.c', 'cpuwide/cpu_group.c', 'cpuwide/reading.c', 'cpuwide/request.c',
  'cpuwide/split.c',
  'cpuwide/feed.c', 'cpuwide/inputs.c', 'cpuwide/sampler.c', 'cpuwide/shared_event.c', 'cpuwide/subscribe.c',
  'server/check.c', 'server/connection.c', 'server/counters.c', 'server/listing.c', 'server/queries.c',
  'server/refusals.c', 'server/requests.c', 'server/scheduler.c', 'server/server.c', 'server/status.c', 'server/user.c',
  'server/backlog.c', 'server/watch.c',
  'store/restore.c', 'store/save.c', 'store/fd_batch.c', 'store/store.c', saved_state,
  include_directories: wire_include,
  dependencies: kernel_dep,
)
server_dep = declare_dependency(link_with: server_lib, dependencies: kernel_dep)
config_dep = declare_dependency(sources: files('config.c'), dependencies: [policy_dep, dependency('inih')])
pmud = executable('pmud', 'main.c',
  dependencies: [config_dep, server_dep],
  install: true,
)
