policy_lib = static_library('policy',
  'attr.c', 'forward.c', 'ledger.c', 'plan.c', 'policy.c',
  dependencies: events_dep,
)
policy_dep = declare_dependency(link_with: policy_lib, dependencies: events_dep)
