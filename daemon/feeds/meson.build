feeds_lib = static_library('feeds',
  'feed.c', 'inputs.c', 'sampler.c', 'shared_event.c', 'subscribe.c',
  dependencies: broker_dep,
)
feeds_dep = declare_dependency(link_with: feeds_lib, dependencies: broker_dep)
