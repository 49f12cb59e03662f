"""The tunnel's container: someone else's program, which gets a network and one secret."""

from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.policy.settings import PUBLIC_PORT, Settings, Tunnel

ROLE = "tunnel"
LOGIN_STEP_ROLE = "tunnel-errand"
CLOUDFLARED_IMAGE = "cloudflare/cloudflared:2026.8.2"
NGROK_IMAGE = "ngrok/ngrok:3"
CLOUDFLARED = ("cloudflared", "tunnel", "--no-autoupdate")
# Where cloudflared tells the bridge its name and whether it is ready. Never published.
METRICS_PORT = 2000
# Credentials are files, since an argument or a variable would show in `docker inspect`.
CREDENTIALS = "/hitch/tunnel"
CREDENTIAL_FILES = {"named": "cloudflare-token", "ngrok": "ngrok.yml"}
LOGIN_HOME = "home"


def default_image(tunnel: Tunnel) -> str:
    return NGROK_IMAGE if tunnel.kind == "ngrok" else CLOUDFLARED_IMAGE


def origin(instance: str) -> str:
    """Returns the bridge's URL for the tunnel. Its name outlives the bridge's container."""
    return f"http://{resource_name(instance, 'bridge')}:{PUBLIC_PORT}"


def metrics(instance: str) -> tuple[str, int]:
    # With a final dot, a tunnel that is not there is not looked for in the host's search domains.
    return f"{resource_name(instance, ROLE)}.", METRICS_PORT


def credentials_volume(instance: str) -> str:
    return resource_name(instance, "tunnel-credentials")


def tunnel_spec(
    settings: Settings, user: str, image: str | None = None, token_file: str | None = None
) -> ContainerSpec:
    """Specifies `settings.tunnel`. `token_file`, on the engine's machine, replaces the volume."""
    instance, tunnel = settings.instance, settings.tunnel
    assert tunnel
    return ContainerSpec(
        instance=instance,
        role=ROLE,
        name=resource_name(instance, ROLE),
        image=image or default_image(tunnel),
        command=_ngrok(instance, tunnel)
        if tunnel.kind == "ngrok"
        else _cloudflared(instance, tunnel),
        user=user,
        # The bridge's network. Nothing is published: the program dials out.
        network=resource_name(instance, "net"),
        # Nothing of `Settings`: a new workspace must not replace a tunnel, and so its address.
        environment={"HOME": "/tmp"},
        # No workspace, no state, no socket.
        mounts=_credentials(instance, tunnel, token_file),
        scratch={"/tmp": 16},
        memory_mb=256,
        cpus=1,
        processes=256,
        # The engine restarts it when it dies, waiting twice as long each time, up to a minute.
        is_service=True,
    )


def login_step_spec(
    instance: str, user: str, image: str, volume: str, arguments: tuple[str, ...] = ()
) -> ContainerSpec:
    """Specifies one step of a login to Cloudflare. With no arguments it only holds the volume."""
    return ContainerSpec(
        instance=instance,
        role=LOGIN_STEP_ROLE,
        image=image,
        command=(*CLOUDFLARED, *arguments),
        user=user,
        # The engine's usual network: a way out, and no way to the bridge.
        network="bridge" if arguments else "none",
        environment={"HOME": f"{CREDENTIALS}/{LOGIN_HOME}"},
        mounts=(Mount("volume", volume, CREDENTIALS),),
        memory_mb=256,
        cpus=1,
        processes=256,
        # No service, so no log: a step prints the token.
        is_service=False,
    )


def _cloudflared(instance: str, tunnel: Tunnel) -> tuple[str, ...]:
    common = (
        *CLOUDFLARED,
        *("--metrics", f"0.0.0.0:{METRICS_PORT}"),
        # Always named: left to itself, a quick tunnel insists on QUIC.
        *("--protocol", tunnel.transport),
        # It would otherwise take 30 s to stop.
        *("--grace-period", "2s"),
    )
    # A tunnel that was made in Cloudflare's dashboard takes its route from there instead.
    route = ("--url", origin(instance))
    if tunnel.kind == "quick":
        return (*common, *route)
    return (*common, "run", *route, "--token-file", _credential_path(tunnel))


def _ngrok(instance: str, tunnel: Tunnel) -> tuple[str, ...]:
    return (
        *("ngrok", "http", origin(instance)),
        *("--url", f"https://{tunnel.hostname}"),
        *("--config", _credential_path(tunnel)),
        # The inspector would record every token and file that passes.
        "--inspect=false",
        *("--log", "stdout", "--log-format", "logfmt"),
    )


def _credential_path(tunnel: Tunnel) -> str:
    return f"{CREDENTIALS}/{CREDENTIAL_FILES[tunnel.kind]}"


def _credentials(instance: str, tunnel: Tunnel, token_file: str | None) -> tuple[Mount, ...]:
    if tunnel.kind == "quick":
        return ()
    if token_file:
        return (Mount("bind", token_file, _credential_path(tunnel), read_only=True),)
    return (Mount("volume", credentials_volume(instance), CREDENTIALS, read_only=True),)
