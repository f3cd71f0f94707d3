protobuf_c = dependency('libprotobuf-c')
protoc = find_program('protoc-c', native: true)

wire = custom_target('wire',
  input: 'pmud.proto',
  output: ['pmud.pb-c.c', 'pmud.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)
proto_lib = static_library('proto', 'cause.c', 'connection.c', 'costs.c', 'frame.c', 'page.c', 'place.c', 'region_file.c', 'slow.c', 'span_slots.c', 'summary.c', wire,
  dependencies: protobuf_c,
  include_directories: tree_include,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
proto_dep = declare_dependency(link_with: proto_lib, sources: wire[1], dependencies: [base_dep, protobuf_c])
