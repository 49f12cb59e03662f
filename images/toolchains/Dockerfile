# Installs toolchains from conda-forge into a volume. Built from the top of the checkout.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS system
# The same words as in the top Dockerfile, so that the two images share this layer.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io ca-certificates git python3 python3-venv ripgrep \
 && rm -rf /var/lib/apt/lists/*

# Only this stage sees build-network/ (pip.conf, ca.pem), and only the environment leaves it.
FROM system AS packages
ARG CREDENTIALS=no
LABEL dev.hitch.credentials=${CREDENTIALS}
COPY images/toolchains/requirements.txt build-networ[k] /build/
RUN if [ -f /build/ca.pem ]; then export PIP_CERT=/build/ca.pem; fi \
 && export PIP_CONFIG_FILE=/build/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
 && python3 -m venv /hitch/venv \
 && /hitch/venv/bin/pip install --no-deps --only-binary :all: -r /build/requirements.txt

FROM system
LABEL dev.hitch.image=toolchains
COPY --from=packages /hitch/venv /hitch/venv
COPY images/toolchains/install.py /hitch/install.py
# A new volume takes the mode of the folder it covers, and has to work for any uid.
RUN mkdir -m 1777 /hitch/toolchains
