scdoc = find_program('scdoc', native: true, required: get_option('man'))
if not scdoc.found()
  subdir_done()
endif

# NAME.SECTION, from NAME.SECTION.scd.
man_pages = ['libpmud.3']
if with_daemon
  man_pages += ['pmuctl.1', 'pmud-events.5', 'pmud.conf.5', 'pmud.8']
endif
foreach page : man_pages
  custom_target(page,
    input: page + '.scd',
    output: page,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach

# So that "man pmud_read" works.
foreach word : import('fs').read('../../client/libpmud/libpmud.map').split()
  name = word.strip(';')
  if (name.startswith('pmud_') or name.startswith('odph_')) and not name.endswith('_slow')
    install_symlink(name + '.3', pointing_to: 'libpmud.3', install_dir: get_option('mandir') / 'man3')
  endif
endforeach
