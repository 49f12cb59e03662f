# Chromium, a screen for it, and hitch's service. Built from the top of the checkout.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS system
# The same words as in the top Dockerfile, so that the two images share this layer.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io ca-certificates git python3 python3-venv ripgrep \
 && rm -rf /var/lib/apt/lists/*

FROM system AS desktop
# Of noVNC only the scripts: its package would bring a proxy, Node.js and NumPy.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Options::='--path-exclude=/usr/share/man/*' \
    chromium fonts-liberation fonts-noto-color-emoji fonts-wqy-microhei \
    matchbox-window-manager x11vnc xvfb \
 && cd /tmp && apt-get download novnc && dpkg -x novnc_*.deb novnc \
 && mkdir -p /hitch/novnc \
 && cp -rL novnc/usr/share/novnc/core novnc/usr/share/novnc/vendor \
    novnc/usr/share/doc/novnc/copyright /hitch/novnc \
 && rm -rf /tmp/novnc* /var/lib/apt/lists/*

# Only this stage sees build-network/ (pip.conf, ca.pem), and only the environment leaves it.
# Its first steps are the top Dockerfile's too, and so are built once.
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
COPY images/browser/requirements.txt /build/browser.txt
RUN if [ -f /build/ca.pem ]; then export PIP_CERT=/build/ca.pem; fi \
 && export PIP_CONFIG_FILE=/build/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
 && /hitch/venv/bin/python -m ensurepip --default-pip \
 && /hitch/venv/bin/pip install --no-deps --only-binary :all: -r /build/browser.txt \
 && /hitch/venv/bin/pip check \
 && /hitch/venv/bin/pip uninstall -y pip

FROM desktop
LABEL dev.hitch.image=browser
COPY --from=packages /hitch/venv /hitch/venv
# A new volume takes the mode of the folder it covers, and has to work for any uid.
RUN mkdir -m 1777 /hitch/profile
COPY images/browser/chromium-policy.json /etc/chromium/policies/managed/hitch.json
# Last, so that a change to the code rebuilds in seconds.
COPY appliance/hitch /hitch/src/appliance/hitch
RUN /hitch/venv/bin/python -I -m compileall -q /hitch/src
