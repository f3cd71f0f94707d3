policy_lib = static_library('policy',
  'account.c', 'attr.c', 'forward.c', 'ledger.c', 'plan.c', 'policy.c', 'ring.c', 'shortage.c', 'tracing.c',
  dependencies: events_dep,
)
policy_dep = declare_dependency(link_with: policy_lib, dependencies: events_dep)
