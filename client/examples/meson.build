examples = []
foreach name : ['cache-misses', 'count', 'feed-reader', 'packet-loop', 'serve']
  examples += executable(name, name + '.c', dependencies: libpmud_dep)
endforeach
