wanted = get_option('recorder').require(host_machine.cpu_family() in ['x86_64', 'aarch64', 'riscv64'],
  error_message: 'the recorder is for x86-64, arm64 and riscv64',
)
libbpf = dependency('libbpf', version: '>= 1.1', required: wanted)
bpf_clang = find_program('clang', version: '>= 14', native: true, required: wanted)
with_recorder = libbpf.found() and bpf_clang.found()

if not with_recorder
  recorder_dep = declare_dependency(sources: files('absent.c'))
  subdir_done()
endif

# The kernel's headers are where the C compiler finds them, which in a cross build is not where clang would look.
bpf_includes = []
search = run_command(cc.cmd_array(), get_option('c_args'), '-E', '-Wp,-v', '-xc', '/dev/null', check: true)
foreach line : search.stderr().split('\n')
  bpf_includes += line.startswith(' /') ? ['-idirafter', line.strip()] : []
endforeach
bpf_bytes = []
foreach name : ['program', 'stacks']
  bpf_object = custom_target(name + '.bpf.o',
    input: name + '.bpf.c',
    output: name + '.bpf.o',
    depfile: name + '.bpf.d',
    command: [bpf_clang, '-target', host_machine.endian() == 'little' ? 'bpfel' : 'bpfeb', '-mcpu=v3', '-O2', '-g',
      '-std=gnu11', '-Wall', get_option('werror') ? ['-Werror'] : [], '-fno-stack-protector',
      '-DKERNEL_' + host_machine.cpu_family(), '-I', meson.project_source_root(),
      '-nostdlibinc', '-idirafter', libbpf.get_variable('includedir'), bpf_includes,
      '-fdebug-compilation-dir=.', '-fdebug-prefix-map=@0@=.'.format(meson.project_source_root()),
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
  # The object file's bytes, as the items of a C array.
  bpf_bytes += custom_target(name + '.inc',
    input: bpf_object,
    output: name + '.inc',
    command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'],
    capture: true,
  )
endforeach
recorder_dep = declare_dependency(
  sources: [files('job.c', 'processes.c', 'program.c', 'recorder.c', 'stack_program.c', 'strangers.c', 'viewers.c'), bpf_bytes],
  dependencies: libbpf,
)
