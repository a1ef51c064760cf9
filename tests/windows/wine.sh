#!/usr/bin/env bash
# Windows' own Python under Wine, all inside FOLDER. `make windows` runs both steps, from the project's root.
#   wine.sh FOLDER set-up UV        Needs Debian 12 on x86-64, and micromamba.
#   wine.sh FOLDER python ARG...    Runs it in a new copy of the source.
set -euo pipefail

mkdir -p "$1"
folder=$(cd "$1" && pwd -P)
debian=$folder/debian
drive=$folder/prefix/drive_c
packages=$drive/Python311/Lib/site-packages

export WINEPREFIX=$folder/prefix WINEDEBUG=-all WINEPATH='C:\Program Files\nodejs'
export WINELOADER=$debian/usr/lib/wine/wine64 WINESERVER=$debian/usr/lib/wine/wineserver64
# No .NET, browser, debugger or menu entries. The C runtime is Microsoft's own, which comes with conda-forge's Python.
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe,winemenubuilder.exe=d;ucrtbase=n,b'

# Python needs a standard input and pipes for its output. The home folder keeps Wine out of the user's own.
wine() {
  env -u DISPLAY -u PYTHONPATH -u PYTHONHOME -u PYTHONDONTWRITEBYTECODE HOME="$folder/home" LC_ALL=C.UTF-8 \
    LD_LIBRARY_PATH="$debian/usr/lib/x86_64-linux-gnu" "$WINELOADER" "$@" </dev/null 2>&1 9>&-
}

# Ends this prefix's server, and with it every process that a test left.
stop_wine() {
  "$WINESERVER" --kill 2>/dev/null || true
  "$WINESERVER" --wait 2>/dev/null || true
}

# Whatever is left running would hold the pipe open, so Wine is stopped on its writing side.
in_wine() {
  (trap stop_wine EXIT; wine "$@") | cat
}

# Unpacked, not installed: Wine's dependencies for sound, cameras and graphics are not needed.
# The preloader reserves the addresses that Windows fixes. Without it Linux may put the heap there, and about one
# process in 10,000 fails to start, with error 1359.
unpack_wine() (
  names=(wine64 wine64-preloader libwine libunwind8 libz-mingw-w64 binutils-mingw-w64-x86-64)
  mkdir -p "$debian" && cd "$debian"
  apt-get download -qq "${names[@]}" 2>/dev/null || { apt-get update -qq && apt-get download -qq "${names[@]}"; }
  for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
  ln -sf wineserver64 usr/lib/wine/wineserver # in place of a script that looks for an installed one
)

make_prefix() {
  local system=$drive/windows/system32 tools=$debian/usr/bin/x86_64-w64-mingw32
  mkdir -p "$system" "$folder/home"
  cp "$debian/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$system"
  in_wine reg add 'HKCU\Software\Wine' /v Version /d win10 /f >"$folder/boot.log" || { cat "$folder/boot.log"; exit 1; }

  # Extensions written in Rust call ProcessPrng, which Wine 8 lacks. This forwards it to the older call for the same job.
  printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$folder/prng.def"
  "$tools-as" -o "$folder/empty.o" /dev/null
  "$tools-ld" --shared -e 0 -o "$system/bcryptprimitives.dll" "$folder/empty.o" "$folder/prng.def"
}

# Now and then Wine 8 says that a send on an empty socket would block. asyncio takes that for a full one and drops the
# byte that wakes its loop, which then sleeps for ever. A socket with a timeout tries again.
keep_wake_ups() {
  local file
  for file in "$drive"/Python311/Lib/asyncio/{proactor,selector}_events.py; do
    sed -i 's/_csock.setblocking(False)/_csock.settimeout(1)/' "$file"
    grep -q '_csock.settimeout(1)' "$file" || { echo "$file no longer makes its wake-up socket as expected." >&2; exit 1; }
  done
}

set_up() {
  local uv=$1
  rm -rf "$debian" "$WINEPREFIX"
  unpack_wine
  make_prefix
  # Python 3.12 and later ask WMI about the platform, which Wine 8 cannot answer. Node is here for its npx.cmd.
  micromamba create -q -y -p "$drive/Python311" --platform win-64 -c conda-forge python=3.11
  keep_wake_ups
  micromamba create -q -y -p "$folder/nodejs" --platform win-64 -c conda-forge nodejs=20
  mv "$folder/nodejs" "$drive/Program Files/nodejs"
  "$uv" pip install -q --target "$packages" --python-platform windows --python-version 3.11 -c constraints.txt '.[dev]'
  # Only its metadata stays. The code comes from the copy that each run makes.
  rm -r "$packages/mcpbridge"
  printf '%s\n' 'C:\source' >"$packages/mcpbridge.pth"
}

run_python() {
  rm -rf "$drive/source" && mkdir "$drive/source"
  git ls-files -z --cached --others --exclude-standard |
    tar -c --null --ignore-failed-read -T - | tar -x -C "$drive/source"
  cd "$drive/source"
  # Compiles what every test imports, so that no test's deadline has to cover that.
  in_wine 'C:\Python311\python.exe' -c 'import mcpbridge.cli.main, mcpbridge.server.http.listener; from mcpbridge import *'
  in_wine 'C:\Python311\python.exe' "$@"
}

exec 9>"$folder/lock"
flock 9 # two runs would end each other's Wine
case $2 in
  set-up) set_up "$3" ;;
  python) run_python "${@:3}" ;;
  *) echo "Unknown step: $2" >&2 && exit 2 ;;
esac
