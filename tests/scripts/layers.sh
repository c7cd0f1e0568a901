#!/bin/sh
# Usage: layers.sh SOURCE
# Includes point one way and form no cycle, a folder's private.h stays its own, only driver/ calls the backend, only
# timeline/ and wait/ read a timeline's state, only driver/ and memory/ see quirks, and only api/ defines the public calls.
set -eu
cd "$1/src"
order='base backends core/driver core/timeline core/wait core/stream core/memory core/recovery core/pool core/api'
edges=$(grep -r '^#include "' --include='*.[ch]' . | sed 's|^\./||; s|:#include "| |; s|".*||')
echo "$edges" | tsort >/dev/null
echo "$edges" | awk -v order="$order" '
    function folder(path) { sub(/\/[^\/]*$/, "", path); return path ~ /^backends/ ? "backends" : path }
    function refuse(why) { print $1 " includes " $2 ", " why; failed = 1 }
    BEGIN { for (i = split(order, names); i > 0; i--) rank[names[i]] = i }
    {
        from = folder($1); to = folder($2)
        if (from == to) next
        if (from ~ /^core/ && !(from in rank)) refuse("but is in no layer")
        else if ($2 ~ /private\.h$/) refuse("which is private")
        else if (from in rank && (!(to in rank) || rank[to] > rank[from])) refuse("which is above it")
        else if (from ~ /^core/ && to == "backends" && $2 != "backends/builtin.h") refuse("but may see only the list of backends")
        else if (from ~ /^(allocator|monitor|cli)/ && to ~ /^core/) refuse("but is built on the public headers")
    }
    END { exit failed }'
if grep -rnE 'backend(\.|->)[a-z_]+\(' core --exclude-dir=driver; then exit 1; fi
state=$(sed -n '/^struct weir__timeline {/,/^};/s/^ .*[ *]\([a-z_]*\)\(\[.*\]\)\{0,1\};.*/\1/p' core/timeline/timeline.h |
    grep -vxE 'stream|driver|native' | paste -sd'|')
if grep -rnE "(timeline|origin|writer|successor)->($state)\b" core observe tensor --exclude-dir=timeline --exclude-dir=wait; then exit 1; fi
if grep -rn 'WEIR_BACKEND_QUIRK' core observe tensor --exclude-dir=driver --exclude-dir=memory; then exit 1; fi
if grep -rnE '^[a-z].*[ *]weir_[a-z][a-z_]*\(' core --exclude-dir=api; then exit 1; fi
