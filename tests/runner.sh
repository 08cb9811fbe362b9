#!/bin/bash
# Cargo's runner for the tests: it builds as the user, and only the end-to-end tests run as root.
# All others must pass without root, so if cargo itself is root, they run as `nobody`.
#
# `nobody` may not enter a home directory. Any such above the checkout are replaced by open views,
# in a mount namespace that only the test has.
set -euo pipefail
shopt -s dotglob nullglob

case ${CARGO_PKG_NAME:-} in
    e2e | rig) needs_root=true ;;
    *) needs_root=false ;;
esac
if ((EUID != 0)); then
    $needs_root || exec "$@"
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
# insta would otherwise ask cargo, which may be out of that user's reach.
$needs_root || test+=("INSTA_WORKSPACE_ROOT=$(realpath "$(dirname "$0")/..")"
    setpriv --reuid=nobody --regid=nogroup --clear-groups)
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
