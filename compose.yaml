# Generated from the specifications that `hitch up` uses. Do not edit it; update it with
#   python -m hitch_cli.devbox.compose_template > compose.yaml
# Its variables come from .env; see .env.example and docs/devbox.md.
name: hitch-${HITCH_INSTANCE:-devbox}
services:
  check:
    container_name: hitch-${HITCH_INSTANCE:-devbox}-check
    image: hitch-devbox:${HITCH_INSTANCE:-devbox}
    entrypoint:
    - /hitch/venv/bin/python
    - -I
    - -m
    - hitch_cli.devbox.start
    - check
    working_dir: /
    user: ${HITCH_USER:?your uid:gid}
    environment:
    - HITCH_INSTANCE=${HITCH_INSTANCE:-devbox}
    - HITCH_WORKSPACE=${HITCH_WORKSPACE:?the real path of the folder to serve}
    - HITCH_PORT=${HITCH_PORT:-48765}
    - HITCH_HOSTNAME=${HITCH_HOSTNAME:-}
    - HITCH_PROFILES=${COMPOSE_PROFILES:-}
    - HITCH_HOME=${HITCH_HOME:-}
    - HITCH_GIT_NAME=${HITCH_GIT_NAME:-}
    - HITCH_GIT_EMAIL=${HITCH_GIT_EMAIL:-}
    - HITCH_ENGINE_SOCKET=${HITCH_ENGINE_SOCKET:-/var/run/docker.sock}
    - HITCH_TOOLS=${HITCH_TOOLS:-standard}
    - HOME=/nonexistent
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
      dev.hitch.role: check
    read_only: true
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges
    - label=disable
    ipc: private
    mem_limit: 268435456
    memswap_limit: 268435456
    cpu_period: 100000
    cpu_quota: 100000
    pids_limit: 32
    init: false
    network_mode: none
    volumes:
    - type: bind
      source: ${HITCH_WORKSPACE:?the real path of the folder to serve}
      target: ${HITCH_WORKSPACE:?the real path of the folder to serve}
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: /etc
      target: /hitch/etc
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ./compose.yaml
      target: /hitch/compose.yaml
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ${HITCH_POLICY:-./policies/write-exec.yaml}
      target: /hitch/policy.yaml
      read_only: true
      bind:
        create_host_path: false
    - type: volume
      source: team
      target: /etc/hitch
      read_only: false
    ulimits:
      core:
        soft: 0
        hard: 0
    healthcheck:
      test:
      - NONE
    logging:
      driver: json-file
      options:
        max-size: 10m
        max-file: '2'
    restart: 'no'
    build:
      context: .
      dockerfile: Dockerfile
      network: host
      target: devbox
      args:
        BASE: ${HITCH_BASE_IMAGE:-debian:trixie-slim}
    pull_policy: build
  bridge:
    container_name: hitch-${HITCH_INSTANCE:-devbox}-bridge
    image: hitch-devbox:${HITCH_INSTANCE:-devbox}
    entrypoint:
    - /hitch/venv/bin/python
    - -I
    - -m
    - hitch_cli.devbox.start
    - bridge
    working_dir: /
    user: ${HITCH_USER:?your uid:gid}
    environment:
    - HITCH_INSTANCE=${HITCH_INSTANCE:-devbox}
    - HITCH_WORKSPACE=${HITCH_WORKSPACE:?the real path of the folder to serve}
    - HITCH_PORT=${HITCH_PORT:-48765}
    - HITCH_HOSTNAME=${HITCH_HOSTNAME:-}
    - HITCH_PROFILES=${COMPOSE_PROFILES:-}
    - HITCH_HOME=${HITCH_HOME:-}
    - HITCH_GIT_NAME=${HITCH_GIT_NAME:-}
    - HITCH_GIT_EMAIL=${HITCH_GIT_EMAIL:-}
    - HITCH_ENGINE_SOCKET=${HITCH_ENGINE_SOCKET:-/var/run/docker.sock}
    - HITCH_TOOLS=${HITCH_TOOLS:-standard}
    - HOME=/nonexistent
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
      dev.hitch.role: bridge
    read_only: true
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges
    - label=disable
    ipc: private
    mem_limit: 2147483648
    memswap_limit: 2147483648
    cpu_period: 100000
    cpu_quota: 400000
    pids_limit: 512
    init: true
    networks:
    - net
    ports:
    - 127.0.0.1:${HITCH_PORT:-48765}:8000/tcp
    volumes:
    - type: volume
      source: state
      target: /hitch/state
      read_only: false
    - type: volume
      source: layers
      target: /hitch/layers
      read_only: false
    - type: volume
      source: launcher
      target: /hitch/launcher
      read_only: true
    - type: volume
      source: copy-0
      target: /hitch/copies/0
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-1
      target: /hitch/copies/1
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-2
      target: /hitch/copies/2
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-3
      target: /hitch/copies/3
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-4
      target: /hitch/copies/4
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-5
      target: /hitch/copies/5
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-6
      target: /hitch/copies/6
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-7
      target: /hitch/copies/7
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-8
      target: /hitch/copies/8
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-9
      target: /hitch/copies/9
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-10
      target: /hitch/copies/10
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-11
      target: /hitch/copies/11
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-12
      target: /hitch/copies/12
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-13
      target: /hitch/copies/13
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-14
      target: /hitch/copies/14
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-15
      target: /hitch/copies/15
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-16
      target: /hitch/copies/16
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-17
      target: /hitch/copies/17
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-18
      target: /hitch/copies/18
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-19
      target: /hitch/copies/19
      read_only: false
      volume:
        nocopy: true
    - type: volume
      source: copy-build
      target: /hitch/copies/build
      read_only: false
      volume:
        nocopy: true
    - type: bind
      source: ${HITCH_WORKSPACE:?the real path of the folder to serve}
      target: ${HITCH_WORKSPACE:?the real path of the folder to serve}
      read_only: false
      bind:
        create_host_path: false
    - type: bind
      source: ./compose.yaml
      target: /hitch/compose.yaml
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ${HITCH_POLICY:-./policies/write-exec.yaml}
      target: /hitch/policy.yaml
      read_only: true
      bind:
        create_host_path: false
    - type: volume
      source: team
      target: /etc/hitch
      read_only: true
    tmpfs:
    - /tmp:rw,nosuid,nodev,noexec,mode=1777,size=512m
    ulimits:
      core:
        soft: 0
        hard: 0
    healthcheck:
      test:
      - NONE
    logging:
      driver: json-file
      options:
        max-size: 10m
        max-file: '2'
    restart: unless-stopped
    depends_on:
      check:
        condition: service_completed_successfully
    pull_policy: never
  launcher:
    container_name: hitch-${HITCH_INSTANCE:-devbox}-launcher
    image: hitch-devbox:${HITCH_INSTANCE:-devbox}
    entrypoint:
    - /hitch/venv/bin/python
    - -I
    - -m
    - hitch_cli.devbox.start
    - launcher
    working_dir: /
    user: ${HITCH_USER:?your uid:gid}
    environment:
    - HITCH_INSTANCE=${HITCH_INSTANCE:-devbox}
    - HITCH_WORKSPACE=${HITCH_WORKSPACE:?the real path of the folder to serve}
    - HITCH_PORT=${HITCH_PORT:-48765}
    - HITCH_HOSTNAME=${HITCH_HOSTNAME:-}
    - HITCH_PROFILES=${COMPOSE_PROFILES:-}
    - HITCH_HOME=${HITCH_HOME:-}
    - HITCH_GIT_NAME=${HITCH_GIT_NAME:-}
    - HITCH_GIT_EMAIL=${HITCH_GIT_EMAIL:-}
    - HITCH_ENGINE_SOCKET=${HITCH_ENGINE_SOCKET:-/var/run/docker.sock}
    - HITCH_TOOLS=${HITCH_TOOLS:-standard}
    - HOME=/nonexistent
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
      dev.hitch.role: launcher
    read_only: true
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges
    - label=disable
    ipc: private
    group_add:
    - ${HITCH_ENGINE_GID:?the group id of the socket of the engine}
    mem_limit: 268435456
    memswap_limit: 268435456
    cpu_period: 100000
    cpu_quota: 200000
    pids_limit: 512
    init: true
    network_mode: none
    volumes:
    - type: bind
      source: ${HITCH_ENGINE_SOCKET:-/var/run/docker.sock}
      target: /hitch/engine.sock
      read_only: false
      bind:
        create_host_path: false
    - type: volume
      source: launcher
      target: /hitch/launcher
      read_only: false
    - type: bind
      source: ./compose.yaml
      target: /hitch/compose.yaml
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ${HITCH_POLICY:-./policies/write-exec.yaml}
      target: /hitch/policy.yaml
      read_only: true
      bind:
        create_host_path: false
    - type: volume
      source: team
      target: /etc/hitch
      read_only: true
    tmpfs:
    - /tmp:rw,nosuid,nodev,noexec,mode=1777,size=16m
    ulimits:
      core:
        soft: 0
        hard: 0
    healthcheck:
      test:
      - NONE
    logging:
      driver: json-file
      options:
        max-size: 10m
        max-file: '2'
    restart: unless-stopped
    depends_on:
      check:
        condition: service_completed_successfully
    pull_policy: never
  tunnel:
    container_name: hitch-${HITCH_INSTANCE:-devbox}-tunnel
    image: ${HITCH_TUNNEL_IMAGE:-cloudflare/cloudflared:2026.8.2}
    entrypoint:
    - cloudflared
    - tunnel
    - --no-autoupdate
    - --metrics
    - 0.0.0.0:2000
    - --protocol
    - http2
    - --grace-period
    - 2s
    - run
    - --url
    - http://hitch-${HITCH_INSTANCE:-devbox}-bridge:8000
    - --token-file
    - /hitch/tunnel/cloudflare-token
    working_dir: /
    user: ${HITCH_USER:?your uid:gid}
    environment:
    - HOME=/tmp
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
      dev.hitch.role: tunnel
    read_only: true
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges
    - label=disable
    ipc: private
    mem_limit: 268435456
    memswap_limit: 268435456
    cpu_period: 100000
    cpu_quota: 100000
    pids_limit: 256
    init: true
    networks:
    - net
    volumes:
    - type: bind
      source: ./tunnel-token
      target: /hitch/tunnel/cloudflare-token
      read_only: true
      bind:
        create_host_path: false
    tmpfs:
    - /tmp:rw,nosuid,nodev,noexec,mode=1777,size=16m
    ulimits:
      core:
        soft: 0
        hard: 0
    healthcheck:
      test:
      - NONE
    logging:
      driver: json-file
      options:
        max-size: 10m
        max-file: '2'
    restart: unless-stopped
    profiles:
    - tunnel
  sandbox:
    image: hitch-sandbox:${HITCH_INSTANCE:-devbox}
    network_mode: none
    scale: 0
    build:
      context: .
      dockerfile: images/sandbox/Dockerfile
      network: host
      args:
        BASE: ${HITCH_BASE_IMAGE:-debian:trixie-slim}
    pull_policy: build
volumes:
  team:
    name: hitch-${HITCH_INSTANCE:-devbox}-team
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  state:
    name: hitch-${HITCH_INSTANCE:-devbox}-state
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  layers:
    name: hitch-${HITCH_INSTANCE:-devbox}-layers
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  launcher:
    name: hitch-${HITCH_INSTANCE:-devbox}-launcher
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-0:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-0
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-1:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-1
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-2:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-2
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-3:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-3
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-4:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-4
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-5:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-5
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-6:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-6
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-7:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-7
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-8:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-8
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-9:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-9
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-10:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-10
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-11:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-11
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-12:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-12
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-13:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-13
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-14:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-14
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-15:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-15
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-16:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-16
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-17:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-17
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-18:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-18
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-19:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-19
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
  copy-build:
    name: hitch-${HITCH_INSTANCE:-devbox}-copy-build
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
networks:
  net:
    name: hitch-${HITCH_INSTANCE:-devbox}-net
    labels:
      dev.hitch.instance: ${HITCH_INSTANCE:-devbox}
