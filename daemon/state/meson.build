saved_state = custom_target('state',
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--proto_path=' + meson.project_source_root() / 'proto',
            '--c_out=@OUTDIR@', '@INPUT@'],
  depend_files: '../../proto/pmud.proto',
)
wire_include = include_directories('../../proto')

state_lib = static_library('state', 'store.c', saved_state, include_directories: wire_include, dependencies: host_dep)
state_dep = declare_dependency(
  link_with: state_lib,
  sources: saved_state[1],
  include_directories: wire_include,
  dependencies: host_dep,
)
