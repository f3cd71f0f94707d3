saved_state = custom_target('state',
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--proto_path=' + meson.project_source_root() / 'proto',
            '--c_out=@OUTDIR@', '@INPUT@'],
  depend_files: '../../proto/pmud.proto',
)
wire_include = include_directories('../../proto')
