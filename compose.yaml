# Generated from the specifications that `hitch up` uses. Do not edit it; renew it with
#   python -m hitch_cli.compose_file > compose.yaml
# docs/cli.md explains the variables.
name: hitch-compose
services:
  bridge:
    container_name: hitch-compose-bridge
    image: hitch-appliance:compose
    entrypoint:
    - /hitch/venv/bin/python
    - -I
    - -m
    - hitch.bridge
    working_dir: /
    user: ${HITCH_USER:?your uid:gid}
    environment:
    - HITCH_SETTINGS={"instance":"compose","localUrl":"http://127.0.0.1:${HITCH_PORT:-48765}","ownerTokenSha256":"${HITCH_OWNER_TOKEN_SHA256:?the SHA-256 of an owner token}","sandboxImage":"hitch-sandbox:compose","workspaces":[{"root":"${HITCH_WORKSPACE:?the real path of the folder to serve}"}]}
    - HOME=/nonexistent
    labels:
      dev.hitch.instance: compose
      dev.hitch.role: bridge
    read_only: true
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges
    ipc: private
    mem_limit: 2147483648
    memswap_limit: 2147483648
    cpu_period: 100000
    cpu_quota: 400000
    pids_limit: 512
    init: true
    networks:
    - hitch-compose-net
    ports:
    - 127.0.0.1:${HITCH_PORT:-48765}:8000/tcp
    - 127.0.0.1::8001/tcp
    volumes:
    - type: volume
      source: hitch-compose-state
      target: /hitch/state
      read_only: false
    - type: volume
      source: hitch-compose-layers
      target: /hitch/layers
      read_only: false
    - type: bind
      source: ${HITCH_WORKSPACE:?the real path of the folder to serve}
      target: ${HITCH_WORKSPACE:?the real path of the folder to serve}
      read_only: false
      bind:
        create_host_path: false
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
    pull_policy: never
    depends_on:
    - launcher
  launcher:
    container_name: hitch-compose-launcher
    image: hitch-appliance:compose
    entrypoint:
    - /hitch/venv/bin/python
    - -I
    - -m
    - hitch.launcher
    working_dir: /
    user: ${HITCH_USER:?your uid:gid}
    environment:
    - HITCH_SETTINGS={"instance":"compose","localUrl":"http://127.0.0.1:${HITCH_PORT:-48765}","sandboxImage":"hitch-sandbox:compose","workspaces":[{"root":"${HITCH_WORKSPACE:?the real path of the folder to serve}"}]}
    - HOME=/nonexistent
    labels:
      dev.hitch.instance: compose
      dev.hitch.role: launcher
    read_only: true
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges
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
      source: hitch-compose-layers
      target: /hitch/layers
      read_only: false
    - type: bind
      source: ${HITCH_WORKSPACE:?the real path of the folder to serve}
      target: ${HITCH_WORKSPACE:?the real path of the folder to serve}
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
    build:
      context: .
      dockerfile: Dockerfile
      network: host
      args:
        BASE: ${HITCH_BASE_IMAGE:-debian:trixie-slim}
    pull_policy: build
  sandbox:
    image: hitch-sandbox:compose
    build:
      context: .
      dockerfile: images/sandbox/Dockerfile
      network: host
      args:
        BASE: ${HITCH_BASE_IMAGE:-debian:trixie-slim}
    network_mode: none
    scale: 0
    pull_policy: build
volumes:
  hitch-compose-state:
    name: hitch-compose-state
    labels:
      dev.hitch.instance: compose
  hitch-compose-layers:
    name: hitch-compose-layers
    labels:
      dev.hitch.instance: compose
networks:
  hitch-compose-net:
    name: hitch-compose-net
    labels:
      dev.hitch.instance: compose
