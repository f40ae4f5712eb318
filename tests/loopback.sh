#!/bin/sh
# Runs a command, as root, in a network namespace that has only loopback: mpirun and srun listen on every
# interface. 127.0.0.2 is there because getaddrinfo's AI_ADDRCONFIG does not count 127.0.0.1.
export OMPI_MCA_oob_tcp_if_include=lo # without which Open MPI 4 refuses to start
exec unshare --net sh -c 'ip link set lo up && ip addr add 127.0.0.2/8 dev lo && exec "$@"' sh "$@"
