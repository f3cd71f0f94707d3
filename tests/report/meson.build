# Made-up regions, for the outputs that show them.
pages_dep = declare_dependency(link_with: static_library('pages', 'pages.c', 'writer.c', dependencies: pmuctl_dep), dependencies: pmuctl_dep)

foreach name : ['cgroups', 'collections', 'compact', 'comparison', 'counts', 'explain', 'places', 'regions', 'stack-output', 'standstill', 'table']
  test('report-' + name, executable('report-' + name, name + '.c', dependencies: [cases_dep, pages_dep]),
    protocol: 'tap',
    suite: 'unit',
    timeout: 300,
  )
endforeach

test('report-captures', executable('report-captures', 'captures.c', dependencies: [cases_dep, pages_dep], link_args: '-Wl,--wrap=address_space_unwind'),
  protocol: 'tap',
  suite: 'unit',
  timeout: 300,
)
