subdir('policy')
subdir('kernel')
subdir('store')

server_lib = static_library('server',
  'broker/admit.c', 'broker/broker.c', 'broker/description.c', 'broker/holding.c', 'broker/lease.c', 'broker/message.c',
  'broker/parking.c', 'broker/pending.c', 'broker/refusal.c', 'broker/region.c', 'broker/region_copy.c', 'broker/region_file.c',
  'broker/forwarded.c', 'broker/target_command.c', 'broker/target_forwarded.c', 'broker/target_process.c',
  'broker/target_thread.c', 'cgroups/counting.c', 'cgroups/cpu_group.c', 'cgroups/reading.c', 'cgroups/request.c',
  'cgroups/split.c', 'cgroups/table.c',
  'feeds/feed.c', 'feeds/inputs.c', 'feeds/sampler.c', 'feeds/shared_event.c', 'feeds/subscribe.c',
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
