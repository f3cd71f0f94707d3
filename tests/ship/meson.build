# The scripts that install the project are slow, and "./run test ship" runs them. These two use the build.
if not is_variable('system_env')
  subdir_done()
endif

# A program whose libpmud differs only in its protocol number. These objects take the place of the archive's.
other_protocol = []
foreach source : ['proto/connection.c', 'client/libpmud/region_file.c', 'client/libpmud/scope_lease.c']
  other_protocol += custom_target('other-' + source.underscorify(),
    input: '../..' / source,
    output: 'other-@PLAINNAME@',
    command: ['sed', 's/PROTOCOL_VERSION/(PROTOCOL_VERSION - 1)/g', '@INPUT@'],
    capture: true,
  )
endforeach
protocol_programs = [
  executable('same-protocol', 'opens.c', dependencies: libpmud_internal_dep),
  executable('other-protocol', 'opens.c', other_protocol, dependencies: libpmud_internal_dep),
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
