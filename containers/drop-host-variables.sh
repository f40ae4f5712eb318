# shellcheck shell=sh disable=SC2034,SC1007
# Apptainer passes the host's environment on. These variables name the host's programs and libraries, which
# the image lacks or has in other versions. `apptainer --env` still sets them.
#
# Apptainer drops a variable that is empty here, but would restore one that is unset. They are not exported,
# since Triton would take an empty CC for the name of a compiler.

PYTHONPATH= PYTHONHOME= PYTHONSTARTUP= PYTHONUSERBASE= PYTHONPLATLIBDIR= PYTHONEXECUTABLE=
CC= CXX= CPATH= C_INCLUDE_PATH= CPLUS_INCLUDE_PATH= LIBRARY_PATH= GCC_EXEC_PREFIX= COMPILER_PATH=
LD_PRELOAD= LD_RUN_PATH= CUDA_HOME= CUDA_PATH=
TRITON_PTXAS_PATH= TRITON_CUOBJDUMP_PATH= TRITON_NVDISASM_PATH= TRITON_LIBDEVICE_PATH=
TRITON_CUDACRT_PATH= TRITON_CUDART_PATH=
