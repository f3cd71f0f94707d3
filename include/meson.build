install_headers('pmud.h', 'pmud.hpp')
install_subdir('pmud', install_dir: get_option('includedir'))
