subdir('policy')
subdir('host')
subdir('state')
subdir('broker')
subdir('feeds')
subdir('server')

config_dep = declare_dependency(sources: files('config.c'), dependencies: [policy_dep, dependency('inih')])
pmud = executable('pmud', 'command.c', 'listener.c', 'main.c', 'options.c',
  dependencies: [config_dep, server_dep],
  install: true,
)
