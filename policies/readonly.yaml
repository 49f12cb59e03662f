# The model may read, search and look at git. The other built-in policies extend this one.
version: 1
mode: readonly

paths:
  # Absent for every tool and every command, with their backups. `.git` and hitch's own state always
  # are. The last pattern that matches decides, so each `!` applies to the patterns above it only.
  deny:
    # Azure's logins. Projects also keep their pipelines there.
    - "**/.azure/*"
    - "!**/.azure/*.{yml,yaml,bicep,md}"
    - "!**/.azure/{pipelines,templates,scripts}/"
    # A folder of secrets, unless it is a package of source
    - "**/secrets/*"
    - "!**/secrets/*/"
    - "!**/secrets/*.*"
    - "**/secrets/*.{txt,json,yml,yaml,toml,ini,conf,properties}"
    - "!**/secrets/{BUILD,Makefile,Dockerfile,OWNERS,README,LICENSE,CMakeLists.txt}"
    - "!**/secrets/{package.json,tsconfig.json,Cargo.toml,pyproject.toml,kustomization.yaml}"
    # Settings that are named for the secrets in them, but not translations or Helm's templates
    - "{secret,secrets,credentials,creds,passwords}.{json,yml,yaml,toml,ini,cfg,conf,xml}"
    - "{secret,secrets,credentials,creds,passwords}.{properties,plist,xcconfig,txt,csv}"
    - "{secret,secrets,credentials}.*.{json,yml,yaml,toml}"
    - "*.{secret,secrets,credentials}.{json,yml,yaml,toml}"
    - "*[_-]{secrets,credentials}.{json,toml,ini,csv}"
    - "{password,token,apikey,api_key,api-key,secret_key,access_token}.txt"
    - token.{json,pickle}
    - "!**/{locale,locales,i18n,l10n,lang,langs,translations}/**/*.{json,yml,yaml,toml,properties}"
    - "!**/templates/**/{secret,secrets}.{yml,yaml}"
    - "!*.schema.json"
    # Environment files
    - .env
    - .env.*
    - .env[_-]*
    - "*.env"
    - .envrc
    - .envrc.*
    - .flaskenv
    - .Renviron
    - .dev.vars
    - .dev.vars.*
    - "{.env,env,local.settings,cypress.env,http-client.private.env}.json"
    - "*.postman_environment.json"
    # Clouds and clusters
    - service{-,_,}account*.json
    - "*{-,_}service{-,_}account.json"
    - "*firebase-adminsdk*.json"
    - client_secret*.json
    - "{gcp,gcloud,gcs,google,sa}{-,_}{key,creds}.json"
    - application_default_credentials.json
    - "*accessKeys.csv"
    - rootkey.csv
    - kubeconfig
    - kubeconfig[._-]*
    - "*[._-]kubeconfig"
    - "!kubeconfig*.{go,py,rs,js,ts,tsx,java,rb,sh,tf,md}"
    - "*.tfvars"
    - "*.tfvars.json"
    # Frameworks
    - wp-config.php
    - "{local_settings,settings_local}.py"
    - "*.secret.exs"
    - "{key,keystore,signing,sentry}.properties"
    # Templates of all the above
    - "!*.{example,sample,template,tmpl,tpl,dist,schema,j2,jinja}"
    - "!*[._-]{example,sample,template,dist}.{env,json,yml,yaml,toml,tfvars}"
    - "!.env[_-]{example,sample,template}"
    - "!{example,sample,template}.{env,tfvars}"
    - "!.env.d.ts"
    # Keys and certificates
    - "*.{pem,key,p8,pk8,p12,pfx,pkcs8,pkcs12,ppk,jks,jceks,bks,keystore,keytab}"
    - "*.{keychain,keychain-db,keyring,kdb,kdbx,psafe3,agilekeychain,opvault,ovpn,tblk}"
    - id_{rsa,dsa,ecdsa,ed25519}*
    - "*[_-]{rsa,dsa,ecdsa,ed25519}"
    - "!*[_-]{rsa,dsa,ecdsa,ed25519}/"
    - "{deploy,private,ssh}{-,_}key"
    - "!{deploy,private,ssh}{-,_}key/"
    - ssh_host_*_key
    - "{private,secret}{,-key,_key,key}.{asc,gpg,der,jwk}"
    - secring.gpg
    - "{age-key,age_key}.txt"
    - "**/sops/age/"
    - wallet.dat
    - wg[0-9].conf
    - "!*.pub"
    - .ssh/
    - .gnupg/
    - .password-store/
    - "{.secret,.secrets,.credentials,.token,.tokens}"
    - "*.{secret,secrets}"
    - .{vault-token,vault_pass,vault-pass,vault_password,vault-password}{,.txt}
    - vault{-,_}pass{,word}.txt
    - .{htpasswd,htdigest}
    - .c2c-secrets*
    # The state and logins of cloud tools
    - "*.tfstate"
    - "*.tfstate.*"
    - "*.{publishsettings,pubxml.user}"
    - credentials.tfrc.json
    - .{terraformrc,boto,s3cfg,passwd-s3fs,databrickscfg,dockercfg,sentryclirc,runtimeconfig.json}
    - .{aws,kube,oci,cloudflared}/
    - "**/.config/{gcloud,gh,glab-cli,hub,doctl,rclone,op,heroku,stripe,github-copilot}"
    - "**/.docker/config.json"
    - rclone.conf
    - .tugboat
    # Logins of package managers, databases, editors and agents
    - .{npmrc,pypirc,netrc,authinfo,git-credentials,gitcookies}
    - _netrc
    - .{pgpass,pg_service.conf,my.cnf,mylogin.cnf,dbshell,msmtprc,esmtprc,fetchmailrc}
    - pgpass.conf
    - "**/.{cargo,gem}/credentials{,.toml}"
    - "**/.m2/settings{,-security}.xml"
    - "**/.{codex,composer}/auth.json"
    - "**/.gemini/oauth_creds.json"
    - "**/.dbeaver/credentials-config.json"
    - "**/.idea/{webServers,dataSources.local}.xml"
    - "{sftp,sftp-config,.remote-sync}.json"
    - .ftpconfig
    - "{filezilla,recentservers,dbeaver-data-sources}.xml"
    - .credentials.json
    # Browsers' cookies and passwords. A folder called `cookies` is ordinary source.
    - cookies.{sqlite,txt}
    - Cookies
    - "!Cookies/"
    - Login Data
    - "{key3.db,key4.db,logins.json}"
    - "**/playwright/.auth/"
    # Shell and interpreter histories
    - .*_history
    - .{zhistory,histfile,Rhistory}
    - fish_history

  # Also absent, directly inside the owner's home directory.
  deny_in_home:
    - .*
    - Library/
    - AppData/

  # Settings files. One is absent if it is small, git ignores it, and hitch did not write it.
  deny_if_ignored:
    - .*
    - "*.{yml,yaml,toml,json,jsonc,json5,ini,cfg,conf,cnf,config,properties,xml,plist,xcconfig}"
    - "*.{hcl,edn,neon,local,token,creds,credentials}"
    - "{config,configuration,settings,secret,secrets,credentials,creds,keys,env,local}{,.*}"
    - "*[._-]{config,settings,secret,secrets,credentials,creds,keys,local}.*"
    - "{config,settings,secret,secrets,credentials}[_-]*"
    - "**/{config,settings}/*.{py,js,cjs,mjs,ts,rb,php,exs}"
    - "**/environments/environment*.ts"
    - "{token,password,apikey,api_key}"
    - "*{token,password,secret,key}.txt"
    # Logs, reports, data and lock files
    - "!*.{log,csv,tsv,jsonl,sqlite,sqlite3,db,md,html,map,lock,pyc,o,d,so,class,cmake,in}"
    - "!*{coverage,report,result,results,junit,output,stats,metrics,cache,manifest}*.{json,xml}"
    - "!*{lock,shrinkwrap}.{json,yml,yaml}"
    - "!{data,data[._-]*,*[._-]data,*[._-]log,log,compile_commands,TEST-*}.{json,xml,yml,yaml}"
    - "!.{DS_Store,coverage,coverage.*,*cache,*ignore,*-version,nvmrc,gitkeep,keep,c2c.json}"
    - "!.*.sw[a-p]"
    # What builds generate and need
    - "!{package,composer,tsconfig*}.json"
    - "!{Cargo.toml,pyproject.toml,pyvenv.cfg,setup.cfg,pom.xml}"
    - "!{config,*_config}.{h,hpp,mk,mak,status,guess,sub,cache}"
    - "!**/{node_modules,site-packages,vendor,__pycache__,.venv,.tox,.next,.nuxt,.svelte-kit}/**"
    - "!**/{dist,build,out,target,obj,coverage,data,log,logs}/**"
    # hitch's own files for a handoff
    - "!**/.ai-bridge/**"
    # Copies of local settings, which builds put into their output
    - appsettings.*.json
    - application-{local,dev,secret,secrets}.{yml,yaml,properties}

  # Readable, but a write waits for the owner: programs on the host obey these unasked. So does a
  # write to any dot entry, or below one, that is not listed here with a `!`.
  protect:
    # Dot entries that are inert: they start no program, and instruct no agent
    - "!.{gitignore,gitattributes,gitkeep,keep,mailmap,git-blame-ignore-revs,hgignore,nojekyll}"
    - "!.{docker,npm,eslint,prettier,stylelint,markdownlint,helm,gcloud,vercel,vscode}ignore"
    - "!.{python,node,ruby,go,java}-version"
    - "!.{nvmrc,editorconfig,browserslistrc,clang-format,coveragerc,codespellrc,coverage,DS_Store}"
    - "!.{ruff,rustfmt,typos,taplo}.toml"
    - "!.{isort.cfg,markdownlint.json,markdownlint.yaml,yamllint,yamllint.yml,yamllint.yaml}"
    - "!.{env,dev.vars}[._-]{,*.}{example,sample,template,dist}"
    - "!.{changeset,well-known,storybook,vitepress,vuepress,sqlx,server,client}/"
    - "!.github/"
    - "**/.github/*"
    - "!**/.github/{ISSUE,PULL_REQUEST,DISCUSSION}_TEMPLATE{,.md}"
    - "!**/.github/{README,CONTRIBUTING,SECURITY,SUPPORT,CODE_OF_CONDUCT}.md"
    - "!**/.github/{CODEOWNERS,FUNDING.yml}"
    # Dot folders where a command's write is reported even if git ignores it
    - .{vscode,idea,zed,devcontainer,husky,githooks}/
    - .{claude,codex,agents,opencode,cursor,gemini,ai-bridge}/
    - .mcp.json
    # Agents' instructions and settings
    - "{AGENTS,AGENT,CLAUDE,GEMINI,QWEN,GPT,CRUSH,WARP}{,.local,.override}.md"
    - SKILL.md
    - "*.instructions.md"
    - copilot-instructions.md
    - "{opencode,crush,mcp}.json{,c}"
    # Editors' projects, and the configuration that editors and hooks execute
    - "*.{code-workspace,sublime-project,sublime-workspace,iml,ipr,iws}"
    - "{eslint,prettier,stylelint,oxlint,xo,cspell,commitlint,lint-staged}.config.*"
    - "{tailwind,postcss,uno,svelte,graphql,vite,vitest,jest,playwright}.config.*"
    - vitest.workspace.*
    - rust-analyzer.toml
    - lefthook{,-local}.{yml,yaml,toml,json,jsonc}
    # What shells and version managers run on entering a folder
    - mise{,.*}.toml
    - "**/mise/{config*.toml,conf.d}"
    - rust-toolchain{,.toml}
    - "{flake,shell,devenv}.nix"
    - devbox.json
    - bunfig.toml
    # Python environments, and what Python runs as it starts
    - pyvenv.cfg
    - "**/{bin,Scripts}/activate{,.*}"
    - "**/venv/{bin,Scripts}/"
    - site-packages/
    - "{site,user}customize.py"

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
  memory_mb: 4096 # scratch space counts towards it
  cpus: 4
  processes: 1024
  scratch_mb: 1024 # each of /tmp, /dev/shm and the home directory
  file_mb: 2048 # one file
  disk_mb: 8192 # all that one command writes into its project
  project_mb: 2048 # the files copied for commands; past it, large untracked ones are left out
  waiting: 3 # containers kept ready for each recently used working copy
  running: 8 # commands at once
  queued: 16 # commands waiting for their turn; one more gets BUSY
