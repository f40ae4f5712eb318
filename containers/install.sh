#!/bin/sh
# The install steps of both images, on a base like Debian's with Python 3.11 or newer.
# TORCH holds the arguments of pip that choose torch's build, separated by spaces.
set -euf
umask 022
checkout=$(dirname "$0")/..

# Triton compiles C against Python's headers as it runs. A Python that is not Debian's brings its own.
packages="gcc libc6-dev"
case $(command -v python3 || true) in "" | /usr/bin/* | /bin/*) packages="$packages python3-dev python3-venv" ;; esac
# apt cannot change to its own user in the namespace of an unprivileged build.
apt-get -o APT::Sandbox::User=root update -qq
# shellcheck disable=SC2086 # a list
DEBIAN_FRONTEND=noninteractive apt-get -o APT::Sandbox::User=root install -qq --no-install-recommends $packages >/dev/null
apt-get clean
find /var/lib/apt/lists -type f -delete

python3 -m venv /opt/venv
# CUDA comes in torch's wheels and MPI in mpich's; the host supplies only the driver.
# shellcheck disable=SC2086 # a list
/opt/venv/bin/pip install --quiet --no-cache-dir $TORCH "${checkout}[mpich]"
chmod -R a+rX "$checkout"
