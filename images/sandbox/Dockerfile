# What a command finds in the default sandbox. Built from the top of the checkout.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS system
# The same words as in the top Dockerfile, so that the two images share this layer.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io ca-certificates git python3 python3-venv ripgrep \
 && rm -rf /var/lib/apt/lists/*
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io \
    bash g++ gcc libc6-dev make nodejs npm procps python-is-python3 python3-dev python3-pip \
 && rm -rf /var/lib/apt/lists/*
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io \
    autoconf automake bzip2 cmake curl file jq less libtool meson ninja-build patch pkg-config \
    sqlite3 tzdata-legacy unzip xxd xz-utils zip \
    libffi-dev libmariadb-dev libpq-dev libssl-dev libyaml-dev \
 && rm -rf /var/lib/apt/lists/*

# Only this stage sees build-network/ (pip.conf, ca.pem), and only the packages leave it.
FROM system AS packages
ARG CREDENTIALS=no
LABEL dev.hitch.credentials=${CREDENTIALS}
COPY images/sandbox/requirements.txt build-networ[k] /build/
RUN if [ -f /build/ca.pem ]; then export PIP_CERT=/build/ca.pem; fi \
 && export PIP_CONFIG_FILE=/build/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
 && python3 -m pip install --root /out --root-user-action ignore --no-warn-script-location \
    --ignore-installed --no-deps --only-binary :all: -r /build/requirements.txt

FROM system
LABEL dev.hitch.image=sandbox
# Beside the system's Python, so `pytest` and `python -m pytest` work on any ordinary PATH.
COPY --from=packages /out/usr/local /usr/local
