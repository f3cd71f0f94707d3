project('pmud', 'c',
  version: '2.0.0',
  license: 'MIT',
  meson_version: '>= 0.61.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
prefix = get_option('prefix')
with_daemon = get_option('daemon') and not meson.is_subproject()

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPMUD_VERSION="@0@"'.format(meson.project_version()),
  '-DPMUD_SYSCONFDIR="@0@"'.format(prefix / get_option('sysconfdir')),
  cc.get_supported_arguments(
    '-Wformat=2', '-Wmissing-prototypes', '-Wshadow', '-Wstrict-prototypes', '-Wundef', '-Wvla',
    '-Wno-missing-field-initializers', '-Wno-unused-parameter', '-Wno-format-truncation',
  ),
  language: 'c',
)
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

public_include = include_directories('include')
tree_include = include_directories('.', 'include')

subdir('include')
subdir('base')
subdir('proto')
subdir('client/libpmud')
if not meson.is_subproject()
  subdir('client/preload')
endif
if with_daemon
  subdir('base/machine')
  subdir('events')
  subdir('daemon')
  subdir('client/report')
  subdir('client/pmuctl')
  subdir('systemd')
endif
if not meson.is_subproject()
  subdir('docs/man')
  subdir('client/cmake')
  subdir('client/python')
  if get_option('examples')
    subdir('client/examples')
  endif
  if with_daemon
    subdir('tests')
  endif
endif
