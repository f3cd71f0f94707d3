broker_lib = static_library('broker',
  'admit.c', 'broker.c', 'holding.c', 'lease.c', 'message.c', 'pending.c', 'refusal.c', 'region.c',
  dependencies: state_dep,
)
broker_dep = declare_dependency(link_with: broker_lib, dependencies: state_dep)
