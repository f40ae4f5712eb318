# docs/cluster.md explains the arguments. containers/install.sh holds the steps, for apptainer.def too.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}
ARG TORCH=torch

COPY . /opt/gecnn
RUN sh /opt/gecnn/containers/install.sh

# What NVIDIA's runtime is to bring in from the host.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /search
USER 65534:65534
ENTRYPOINT ["sh", "/opt/gecnn/containers/entrypoint.sh"]
CMD ["gecnn", "--help"]
