# One image for every node. From the repository's root: docker build -f cluster/Dockerfile -t grammargate:0.1.0 .
# CUDA's libraries come with torch's wheels, and the driver from the host.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# Triton compiles at run time, and KubeRay's probes may call wget.
RUN apt-get update \
 && apt-get install -y --no-install-recommends g++ wget \
 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY admission /src/admission
COPY compile_tier /src/compile_tier
COPY deployments /src/deployments
RUN pip install --no-cache-dir /src && rm -rf /src
COPY cluster/start-node cluster/node.env cluster/serve.yaml /opt/grammargate/

RUN useradd --create-home --uid 1000 ray
USER 1000
ENV HOME=/home/ray
WORKDIR /home/ray
# Without this file, Ray's dashboard asks cloud metadata addresses where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml

# KubeRay replaces the entry point. Elsewhere the arguments are start-node's.
ENTRYPOINT ["/opt/grammargate/start-node"]
