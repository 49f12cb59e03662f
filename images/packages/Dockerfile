# The sandbox's image, with the Debian packages in packages.txt, which hitch writes.
ARG BASE
FROM ${BASE}
USER root
COPY packages.txt /etc/hitch-packages.txt
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive xargs -a /etc/hitch-packages.txt \
    apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    -o APT::Cmd::Pattern-Only=true \
 && rm -rf /var/lib/apt/lists/*
