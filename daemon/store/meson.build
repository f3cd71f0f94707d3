saved_state = custom_target('state',
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)
