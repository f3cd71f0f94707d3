#!/bin/sh
# Prints the C source of shipped_files[], which holds the given event files.
set -eu

echo '#include "events/tables/internal.h"'
echo 'const struct shipped_file shipped_files[] = {'
for file; do
        echo "{ \"${file##*/}\", (const char[]){"
        od -An -v -to1 "$file" | sed "s/ *\([0-7]\{3\}\)/'\\\\\1',/g"
        echo '0 } },'
done
echo '{ 0 } };'
