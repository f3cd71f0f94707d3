# Meson's own module for these files needs CMake on the build machine.
foreach name : ['pmud-config.cmake', 'pmud-config-version.cmake']
  configure_file(input: name + '.in', output: name,
    format: 'cmake@',
    configuration: {
      'version': meson.project_version(),
      'pointer_size': cc.sizeof('void *'),
      'libdir': prefix / get_option('libdir'),
      'includedir': prefix / get_option('includedir'),
    },
    install_dir: get_option('libdir') / 'cmake/pmud',
  )
endforeach
