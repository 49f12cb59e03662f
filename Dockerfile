# The bridge and the launcher. Classic syntax, so that an engine without BuildKit can build it.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS system
# The same words as in images/sandbox/Dockerfile, so that the two images share this layer.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io ca-certificates git python3 python3-venv ripgrep \
 && rm -rf /var/lib/apt/lists/*

# Only this stage sees build-network/ (pip.conf, ca.pem), and only the environment leaves it.
FROM system AS packages
ARG CREDENTIALS=no
LABEL dev.hitch.credentials=${CREDENTIALS}
COPY images/requirements.txt build-networ[k] /build/
RUN if [ -f /build/ca.pem ]; then export PIP_CERT=/build/ca.pem; fi \
 && export PIP_CONFIG_FILE=/build/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
 && python3 -m venv /hitch/venv \
 && /hitch/venv/bin/pip install --no-deps --only-binary :all: -r /build/requirements.txt \
 && /hitch/venv/bin/pip check \
 && /hitch/venv/bin/pip uninstall -y pip \
 && echo /hitch/src/appliance > "$(echo /hitch/venv/lib/python3*/site-packages)/hitch.pth"

FROM system AS appliance
LABEL dev.hitch.image=appliance
COPY --from=packages /hitch/venv /hitch/venv
# A new volume takes the mode of the folder it covers, and has to work for any uid.
RUN mkdir -m 1777 /hitch/state /hitch/layers /hitch/launcher
# Last, so that a change to the code rebuilds in seconds.
COPY policies /hitch/src/policies
COPY appliance/hitch /hitch/src/appliance/hitch
# Compose copies the checkout's modes, whatever umask made them. The root is read-only at run time.
RUN chmod -R a+rX /hitch/src && /hitch/venv/bin/python -I -m compileall -q /hitch/src

# For compose.yaml. With no `hitch` on the server, the containers do its part themselves.
FROM appliance AS devbox
COPY cli/hitch_cli /hitch/src/cli/hitch_cli
RUN echo /hitch/src/cli >> "$(echo /hitch/venv/lib/python3*/site-packages)/hitch.pth" \
 && printf '#!/bin/sh\nexec /hitch/venv/bin/python -I -m hitch_cli.devbox "$@"\n' > /usr/local/bin/hitch \
 && mkdir -m 777 /etc/hitch \
 && chmod -R a+rX /hitch/src/cli && chmod 755 /usr/local/bin/hitch \
 && /hitch/venv/bin/python -I -m compileall -q /hitch/src/cli
