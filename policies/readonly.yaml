# The model may read, search and look at git. The other built-in policies extend this one.
version: 1
mode: readonly

paths:
  # Absent for every tool and every command. `.git` and hitch's own state always are.
  deny:
    # Environment files
    - .env
    - .env.*
    - "!.env.example"
    - .envrc
    # Keys and certificates
    - "*.pem"
    - "*.key"
    - "*.p12"
    - "*.pfx"
    - "*.jks"
    - "*.keystore"
    - "*.keychain"
    - "*.keychain-db"
    - id_rsa
    - id_rsa.*
    - id_ed25519
    - id_ed25519.*
    - id_ecdsa
    - id_ecdsa.*
    - id_dsa
    - id_dsa.*
    - .ssh/
    - .gnupg/
    # Clouds and clusters
    - .aws/
    - .azure/
    - .kube/
    - .cloudflared/
    - "**/.config/gcloud/"
    - "**/.docker/config.json"
    - service-account*.json
    - "*.tfstate"
    - "*.tfstate.*"
    - "*.tfvars"
    - "*.tfvars.json"
    # Logins of other programs
    - .npmrc
    - .pypirc
    - .netrc
    - _netrc
    - .pgpass
    - .git-credentials
    - "**/.config/gh/"
    - "**/.codex/auth.json"
    - credentials.json
    - secrets.json
    - .c2c-secrets*
    # Browser cookies. A folder called `cookies` is ordinary source.
    - cookies.sqlite
    - Cookies
    - "!Cookies/"
    # Shell and interpreter histories
    - .*_history
    - .zhistory
    - .histfile
    - fish_history

  # Also absent, directly inside the owner's home directory.
  deny_in_home:
    - .*
    - Library/
    - AppData/

  # Readable, but not writable by the model: programs on the host obey these unasked.
  protect:
    - .c2c.json
    - .c2cignore
    # Git and its hook runners
    - .gitmodules
    - .husky/
    - .githooks/
    - lefthook.yml
    - lefthook.yaml
    - lefthook-local.yml
    - .lefthook.yml
    - .pre-commit-config.yaml
    - "**/.github/workflows/"
    # Editors and local agents
    - .vscode/
    - .idea/
    - .devcontainer/
    - .devcontainer.json
    - .mcp.json
    - opencode.json*
    - .claude/
    - .codex/
    - .agents/
    - .opencode/
    - .cursor/
    - .ai-bridge/
    # Shells, and what they run on entering a folder
    - mise.toml
    - .mise.toml
    - mise.local.toml
    - .profile
    - .bashrc
    - .bash_profile
    - .bash_login
    - .bash_logout
    - .zshrc
    - .zshenv
    - .zprofile
    - .zlogin
    - .zlogout
    - "**/.config/fish/"

  # Treated as build output even where no .gitignore says so.
  caches:
    - __pycache__/
    - .pytest_cache/
    - .mypy_cache/
    - .ruff_cache/
    - .hypothesis/
    - .tox/
    - .nox/
    - "*.egg-info/"
    - .hitch-cache/

sandbox:
  view: auto # overlay where the engine can mount one, else copy
  memory_mb: 4096 # scratch space counts towards it
  cpus: 4
  processes: 1024
  scratch_mb: 1024 # each of /tmp and the home directory
  file_mb: 2048 # one file
  disk_mb: 8192 # all that one command writes into its project
  waiting: 3 # containers kept ready for each recently used project
  running: 8 # commands at once
  queued: 16 # commands waiting for their turn; one more gets BUSY
