selftest_sources = files('capacity.c', 'check.c', 'counts.c', 'host.c', 'loop.c', 'printout.c')
