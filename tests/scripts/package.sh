#!/bin/sh
# Usage: package.sh SOURCE-DIR
# Uses Weir in each way that another project can: installed (shared and static), by pkg-config, and from its source.
set -eu
source_dir=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset CFLAGS CXXFLAGS

build() {
    from=$1
    into=$2
    shift 2
    cmake -S "$from" -B "$into" -DCMAKE_BUILD_TYPE=Debug "$@"
    cmake --build "$into" -j 2
}

consume() {
    name=$1
    shift
    build "$source_dir/tests/package" "$name" "$@"
    "$name/from_c" | grep 'hello from the device'
    "$name/from_cxx"
}

cmake -S "$source_dir" -B bare -DBUILD_TESTING=OFF -DWEIR_MONITOR=OFF
if grep -Ei '^[A-Z_]*(cmocka|jansson)' bare/CMakeCache.txt; then exit 1; fi

for static in OFF ON; do
    build "$source_dir" library -DBUILD_TESTING=OFF -DWEIR_EXAMPLES=OFF -DWEIR_STATIC=$static -DCMAKE_INSTALL_LIBDIR=lib
    cmake --install library --prefix "$scratch/elsewhere"
    mv elsewhere "static-$static"
    prefix=$scratch/static-$static
    consume "found-$static" -DCMAKE_PREFIX_PATH="$prefix"

    # shellcheck disable=SC2046 # the flags are meant to be split
    cc "$source_dir/examples/first_steps.c" $(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs weir)
    LD_LIBRARY_PATH=$prefix/lib ./a.out | grep 'hello from the device'
    # shellcheck disable=SC2046
    cc "$source_dir/examples/training.c" $(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs weir-monitor)
    LD_LIBRARY_PATH=$prefix/lib ./a.out "run-$static" 2
    "$prefix/bin/weir" status "run-$static" | grep UNINITIALIZED
done
if nm -D found-ON/libmodule.so | grep ' weir_'; then exit 1; fi
if cmake found-OFF -DALSO=profiler >log 2>&1; then exit 1; fi
tr -s ' \n' ' ' <log | grep 'has no component "profiler"'
test -f static-ON/lib/libweir.a
test ! -e static-ON/lib/libweir.so

library=./static-OFF/lib/libweir.so
readelf -d $library | grep 'SONAME.*libweir\.so\.0'
readelf -d $library | grep NODELETE
if readelf -d $library | grep NEEDED | grep -Ev '\[(libc|libuv|libpthread|libdl|ld-linux.*)\.so'; then exit 1; fi
if grep '#include <uv' static-OFF/include/weir/*.h; then exit 1; fi

# The libraries export what the headers declare, and nothing else. The entry symbol is a plug-in's to define.
nm -D --defined-only $library static-OFF/lib/libweir-*.so | sed -n 's/.* [^A] //p' | sed 's/@@WEIR_[0-9.]*$//' | sort >exported
sed -n 's/^WEIR_API [^(]*\(weir_[a-z_]*\)(.*/\1/p' static-OFF/include/weir/*.h | grep -v weir_backend_entry | sort >declared
diff declared exported
if nm -g --defined-only static-ON/lib/libweir*.a | awk 'NF == 3 {print $3}' | grep -v '^weir_'; then exit 1; fi

# A library that is too old is named when configuring.
mkdir old
echo '#define UV_VERSION_HEX 0x012100' >old/uv.h
echo '#define JANSSON_VERSION_HEX 0x020a00' >old/jansson.h
for library in LIBUV JANSSON; do
    if cmake -S "$source_dir" -B "old/$library" "-DWEIR_${library}_INCLUDE_DIR=$PWD/old" >old/log 2>&1; then exit 1; fi
    grep -i "needs $library [0-9.]* or later" old/log
done

for way in subdirectory fetch; do
    consume $way -DWAY=$way -DWEIR_SOURCE="$source_dir"
    test -z "$(find $way -name 'conformance*' -o -name 'demo*')"
    cmake --install $way --prefix "$scratch/parent"
    test "$(find parent ! -type d)" = parent/bin/from_c
done
cmake fetch -DWEIR_INSTALL=ON
cmake --build fetch -j 2
cmake --install fetch --prefix "$scratch/parent"
test -n "$(find parent -name 'libweir-allocator.so.*')"
