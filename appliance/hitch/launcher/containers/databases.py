"""The services that hitch knows by name: how each is installed, started and reached.

They listen only on one sandbox's loopback, and their data is thrown away with it. So they need no
password, and do not sync to disk. The databases also have an account for the sandbox's user, since
many clients log in under that name by default.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hitch.launcher.containers.sandbox import USER

DATA = "/hitch/data"
# A shell line. Debian keeps PostgreSQL's programs apart, and has only slow wrappers on the path.
SERVICE_PROGRAMS = "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH"


@dataclass(frozen=True)
class KnownService:
    # From Debian.
    packages: tuple[str, ...]
    port: int
    # Shell scripts: one that becomes the server, and one that succeeds once it takes requests.
    start: str
    ready: str
    # For commands.
    client_variables: Mapping[str, str]
    # For an image that the owner names in its place, as the makers' images read them.
    image_variables: Mapping[str, str]


_POSTGRES = KnownService(
    packages=("postgresql",),
    port=5432,
    start=f"""
        {SERVICE_PROGRAMS}
        if [ ! -d {DATA}/postgres ]; then
            initdb -U postgres -A trust -E UTF8 --locale=C.UTF-8 --no-sync --wal-segsize=1 \\
                {DATA}/postgres || exit
            echo 'CREATE USER {USER} SUPERUSER' | postgres --single -F -D {DATA}/postgres postgres
        fi
        exec postgres -D {DATA}/postgres -k /tmp -F -c max_wal_size=32MB -c min_wal_size=2MB
    """,
    ready=f"{SERVICE_PROGRAMS}; pg_isready -q -h 127.0.0.1 -U postgres",
    client_variables={
        "DATABASE_URL": "postgresql://postgres:postgres@127.0.0.1:5432/postgres",
        "PGHOST": "127.0.0.1",
        "PGPORT": "5432",
        "PGUSER": "postgres",
        "PGPASSWORD": "postgres",
        "PGDATABASE": "postgres",
    },
    image_variables={"POSTGRES_HOST_AUTH_METHOD": "trust", "PGDATA": f"{DATA}/postgres"},
)

# For clients that name no host, or localhost. It is an abstract socket, because a service shares
# the sandbox's network namespace and none of its files.
_MYSQL_SOCKET = "@mysql"
_MYSQL = KnownService(
    packages=("mariadb-client", "mariadb-client-compat", "mariadb-server-core"),
    port=3306,
    start=f"""
        set -- --no-defaults --datadir={DATA}/mysql --innodb-log-file-size=8M --skip-ssl \\
            --innodb-flush-log-at-trx-commit=0 --innodb-use-native-aio=0 --innodb-undo-tablespaces=0
        [ -d {DATA}/mysql ] || mariadb-install-db "$@" --skip-test-db \\
            --auth-root-authentication-method=normal || exit
        printf '%s;\\n' 'CREATE DATABASE IF NOT EXISTS test' \\
            'CREATE USER IF NOT EXISTS {USER}' 'GRANT ALL ON *.* TO {USER}' >/tmp/start.sql
        exec /usr/sbin/mariadbd "$@" --socket={_MYSQL_SOCKET} --init-file=/tmp/start.sql
    """,
    ready="mariadb-admin --skip-ssl -h 127.0.0.1 -u root ping || mysqladmin -h 127.0.0.1 ping",
    client_variables={
        "DATABASE_URL": "mysql://root@127.0.0.1:3306/test",
        "MYSQL_HOST": "127.0.0.1",
        "MYSQL_PORT": "3306",
        "MYSQL_TCP_PORT": "3306",
        "MYSQL_UNIX_PORT": _MYSQL_SOCKET,
        "MYSQL_USER": "root",
        "MYSQL_PASSWORD": "",
        "MYSQL_DATABASE": "test",
        # A build puts the client's my.cnf there.
        "MYSQL_HOME": "/workspace/.hitch-env",
    },
    image_variables={"MYSQL_ALLOW_EMPTY_PASSWORD": "yes", "MYSQL_DATABASE": "test"},
)

_REDIS = KnownService(
    packages=("redis-server",),
    port=6379,
    start=f"exec redis-server --dir {DATA} --enable-debug-command yes",
    ready='[ "$("$(command -v redis-cli || echo valkey-cli)" ping)" = PONG ]',
    client_variables={"REDIS_URL": "redis://127.0.0.1:6379/0"},
    image_variables={},
)

# With both databases, DATABASE_URL is the later one's.
KNOWN_SERVICES = {"mysql": _MYSQL, "postgres": _POSTGRES, "redis": _REDIS}


def client_variables(names: Collection[str]) -> dict[str, str]:
    """Returns the variables by which a command finds these services."""
    known = (service for name, service in KNOWN_SERVICES.items() if name in names)
    return {key: value for each in known for key, value in each.client_variables.items()}
