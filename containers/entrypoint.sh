#!/bin/sh
# Docker's counterpart of Apptainer's %environment.
# shellcheck source=containers/environment.sh
. /opt/gecnn/containers/environment.sh
exec "$@"
