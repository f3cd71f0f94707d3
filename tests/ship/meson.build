# The scripts that install the project are slow, and "./run test ship" runs them. These two use the build.
if not is_variable('system_env')
  subdir_done()
endif

# A program whose libpmud differs only in its protocol number. This object takes the place of the archive's.
other_connection = custom_target('other-connection',
  input: '../../proto/connection.c',
  output: 'other-connection.c',
  command: ['sed', 's/PROTOCOL_VERSION/(PROTOCOL_VERSION - 1)/g', '@INPUT@'],
  capture: true,
)
protocol_programs = [
  executable('same-protocol', 'opens.c', dependencies: libpmud_internal_dep),
  executable('other-protocol', 'opens.c', other_connection, dependencies: libpmud_internal_dep),
]

ship_tests = { 'protocol': protocol_programs }
# The docs describe the whole of pmuctl, and their examples are compiled with no sanitizer.
if get_option('examples') and get_option('b_sanitize') == 'none' and ncurses.found() and microhttpd.found()
  ship_tests += { 'documented': [examples, libpmud.get_shared_lib(), preload] }
endif

foreach name, needed : ship_tests
  test(name, find_program(name + '.sh'),
    protocol: 'tap',
    suite: 'system',
    env: system_env + { 'BUILD': meson.project_build_root() },
    depends: system_programs + needed,
    timeout: 900,
  )
endforeach
