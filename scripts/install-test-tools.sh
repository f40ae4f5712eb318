#!/bin/bash
# Installs whichever are missing of the Debian packages that the tests need, or of those named.
# Anywhere but as root on Debian it does nothing, and the tests that need them are skipped.
set -euo pipefail

(($#)) || set -- gcc libc6-dev iproute2 openmpi-bin munge slurmctld slurmd slurm-client libpmix-dev shellcheck \
    chromium
((EUID == 0)) && command -v apt-get >/dev/null || exit 0

exec 9<"$0" && flock 9 # under `make -j`, a second apt-get would fail on the first one's locks
missing=()
for package; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
        missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "installing ${missing[*]}"
apt-get update -qq 9<&- || echo "some of apt's sources did not answer; trying with the others" >&2
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" 9<&- >/dev/null
