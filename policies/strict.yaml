# For teams: more names count as secret, build and CI definitions are protected, limits are lower.
version: 1
extends: write-exec

paths:
  deny:
    - "*.env"
    - "*.kdbx"
    - "*.ovpn"
    - "*.gpg"
    - secrets/
    - secrets.y*ml
    - credentials.y*ml
    - kubeconfig
  protect:
    - .gitattributes
    - .gitignore
    - .github/
    - .gitlab-ci.yml
    - .circleci/
    - .buildkite/
    - Jenkinsfile
    - Makefile
    - Dockerfile
    - compose.y*ml
    - docker-compose.y*ml
    - package.json
    - pyproject.toml
    - setup.py
    - build.rs
    - AGENTS.md
    - CLAUDE.md
    - GPT.md

sandbox:
  requires_engine: true
  memory_mb: 2048
  cpus: 2
  processes: 512
  file_mb: 512
  disk_mb: 2048
  running: 4
