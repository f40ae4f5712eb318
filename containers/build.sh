#!/bin/bash
# `build.sh docker|apptainer` builds that image and runs check.sh in it. BASE and TORCH are passed on.
# BASE=debootstrap needs no registry and no engine, but root on Debian: it is the default where neither engine is.
set -euo pipefail
cd "$(dirname "$0")/.."

NOBODY=65534
CHECK=(sh /opt/gecnn/containers/check.sh)

fail() {
    echo "$0: $*" >&2
    exit 1
}

has_docker() { docker info &>/dev/null; }
has_apptainer() { command -v apptainer >/dev/null; }

# A root folder of this machine's Debian release, from the mirror that its apt uses.
make_base() {
    local suite mirror
    [[ $EUID == 0 && -e /etc/debian_version ]] ||
        fail "this needs Docker or Apptainer, or else root on Debian to build from debootstrap"
    scripts/install-test-tools.sh debootstrap iproute2 "$@"
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt's own placeholder
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" | sed -n 1p)
    [[ -n $mirror ]] || fail "apt knows no mirror of $suite; run apt-get update"
    echo "building a base of Debian $suite"
    unshare --mount debootstrap --variant=minbase --include=ca-certificates "$suite" "$base" "$mirror" >/dev/null
    # A user namespace can copy neither devices nor files of other owners.
    find "$base/dev" -mindepth 1 -delete
    chown -hR 0:0 "$base"
    # pip may be behind a proxy that only this machine's certificates vouch for.
    cp -R /usr/local/share/ca-certificates "$base/usr/local/share/"
    cp /etc/ssl/certs/ca-certificates.crt "$base/etc/ssl/certs/"
    printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' >"$base/etc/pip.conf"
}

docker_from_registry() {
    docker build "${arguments[@]}" --tag gecnn .
    docker run --rm --network none --read-only --tmpfs /tmp:exec --shm-size 1g gecnn "${CHECK[@]}"
    echo "built the image gecnn"
}

docker_from_debootstrap() {
    local container
    local buildah=(unshare --mount buildah --root "$scratch/root" --runroot "$scratch/run" --storage-driver vfs)
    make_base buildah
    # No cgroups, no network set-up, and nothing left outside the scratch folder.
    printf '[network]\nnetwork_config_dir = "%s"\n' "$scratch" >"$scratch/containers.conf"
    export BUILDAH_ISOLATION=chroot CONTAINERS_CONF=$scratch/containers.conf
    export TMPDIR=$scratch XDG_DATA_HOME=$scratch _CONTAINERS_ROOTLESS_UID=$NOBODY

    container=$("${buildah[@]}" from scratch)
    "${buildah[@]}" add --quiet "$container" "$base" / >/dev/null
    "${buildah[@]}" config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$container"
    "${buildah[@]}" commit --quiet --rm "$container" localhost/base >/dev/null
    "${buildah[@]}" build --pull-never --format docker "${arguments[@]}" --build-arg BASE=localhost/base \
        --tag localhost/gecnn .
    container=$("${buildah[@]}" from --pull-never localhost/gecnn)
    # buildah runs no entry point by itself.
    tests/loopback.sh "${buildah[@]}" run "$container" -- sh /opt/gecnn/containers/entrypoint.sh "${CHECK[@]}"
}

apptainer_from_registry() {
    apptainer build --force "${arguments[@]}" gecnn.sif apptainer.def
    check_sif
}

apptainer_from_debootstrap() {
    make_base
    if ! has_apptainer; then
        command -v micromamba >/dev/null || fail "this needs Apptainer, or micromamba to install it"
        micromamba create --yes --quiet --prefix "$scratch/apptainer" --channel conda-forge apptainer
        PATH=$scratch/apptainer/bin:$PATH
    fi
    # As real root, Apptainer wants every capability, which a sandbox may withhold. Compression takes minutes.
    APPTAINER_TMPDIR=$scratch unshare --map-root-user --mount apptainer build --force "${arguments[@]}" \
        --build-arg BOOTSTRAP=localimage --build-arg "BASE=$base" --mksquashfs-args '-noD -noF' \
        gecnn.sif apptainer.def
    check_sif tests/loopback.sh
}

# Any arguments go before the command.
check_sif() {
    local user=() options=() image=gecnn.sif
    mkdir -m 555 "$scratch/home"
    mkdir -m 1777 "$scratch/tmp"
    if ((EUID == 0)); then
        user=(setpriv --reuid "$NOBODY" --regid "$NOBODY" --clear-groups)
        image=$scratch/gecnn.sif # the checkout may be closed to that user
        ln gecnn.sif "$image" 2>/dev/null || cp gecnn.sif "$image"
        "${user[@]}" test -w /dev/fuse || options=(--unsquash)
    fi
    # With what a cluster's modules leave in the environment, which must not reach the image.
    "$@" "${user[@]}" env CC=/host/cc PYTHONHOME=/host/python \
        "APPTAINER_TMPDIR=$scratch/tmp" "APPTAINER_CONFIGDIR=$scratch/tmp/config" \
        apptainer exec "${options[@]}" --no-mount cwd --pwd / --home "$scratch/home:/home/user" \
        --bind "$scratch/tmp:/tmp" "$image" "${CHECK[@]}"
    echo "built gecnn.sif"
}

kind=${1:-}
[[ $kind == docker || $kind == apptainer ]] || fail "name the image to build: docker or apptainer"
has_docker || has_apptainer || BASE=${BASE:-debootstrap}
source=registry
if [[ ${BASE:-} == debootstrap ]]; then
    source=debootstrap BASE=
elif ! "has_$kind"; then
    has_docker || has_apptainer || fail "a base from a registry needs Docker or Apptainer"
    echo "no $kind here, so that image is not built"
    exit 0
fi

arguments=()
for name in BASE TORCH; do
    [[ -z ${!name:-} ]] || arguments+=(--build-arg "$name=${!name}")
done
scratch=$(mktemp -d)
base=$scratch/base
trap 'rm -rf --one-file-system "$scratch"' EXIT
chmod 755 "$scratch"
"${kind}_from_$source"
