#!/bin/bash
# Cargo's runner for the tests: it builds as the user, and only the test programs run as root.
#
# Some tests run programs from the checkout as `nobody`, who may not enter a home directory. Those
# directories are replaced by open views, in a mount namespace that only the test has.
set -euo pipefail
shopt -s dotglob nullglob

if ((EUID != 0)); then
    exec sudo --preserve-env env -u SUDO_UID -u SUDO_GID -u SUDO_USER "PATH=$PATH" "$0" "$@"
fi

closed=()
directory=$(realpath "$(dirname "$0")")
while [[ $directory != / ]]; do
    (($(stat -c 0%a "$directory") & 1)) || closed=("$directory" "${closed[@]}")
    directory=$(dirname "$directory")
done
export TMPDIR=/tmp
# A shell starts background jobs with SIGINT ignored, and some tests press Ctrl-C.
test=(env --default-signal=INT)
((${#closed[@]})) || exec "${test[@]}" "$@"
[[ $1 == --unshared ]] || exec unshare --mount "$0" --unshared "$@"
shift

for directory in "${closed[@]}"; do
    view=$(mktemp -d)
    mount -t tmpfs -o mode=755 view "$view"
    for entry in "$directory"/*; do
        copy=$view/${entry##*/}
        if [[ -L $entry ]]; then
            cp -P "$entry" "$copy"
        else
            if [[ -d $entry ]]; then mkdir "$copy"; else touch "$copy"; fi
            mount --rbind "$entry" "$copy"
        fi
    done
    mount --move "$view" "$directory"
    rmdir "$view"
done
cd "$PWD"
exec "${test[@]}" "$@"
