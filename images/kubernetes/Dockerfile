# The launcher for a cluster: hitch's own image, and the Kubernetes client.
ARG BASE=debian:trixie-slim
ARG APPLIANCE

FROM ${BASE} AS system
# The same words as in the top Dockerfile, so that the two images share this layer.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io ca-certificates git python3 python3-venv ripgrep \
 && rm -rf /var/lib/apt/lists/*

# Only this stage sees build-network/ (pip.conf, ca.pem), and only the packages leave it.
FROM system AS packages
ARG CREDENTIALS=no
LABEL dev.hitch.credentials=${CREDENTIALS}
COPY images/kubernetes/requirements.txt build-networ[k] /build/
RUN if [ -f /build/ca.pem ]; then export PIP_CERT=/build/ca.pem; fi \
 && export PIP_CONFIG_FILE=/build/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
 && python3 -m venv /build/venv \
 && /build/venv/bin/pip install --prefix /out --no-deps --only-binary :all: -r /build/requirements.txt

FROM ${APPLIANCE}
LABEL dev.hitch.image=kubernetes
COPY --from=packages /out/lib /hitch/venv/lib
