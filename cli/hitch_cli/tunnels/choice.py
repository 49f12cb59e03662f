"""Choosing the way in."""

from hitch.auth.addresses import public_address
from hitch.errors import Code, HitchError
from hitch_cli.instance import Config
from hitch_cli.stack import Stack
from hitch_cli.tunnels import lifecycle


def hostname(text: str) -> str:
    host = public_address(text if "://" in text else f"https://{text}").host
    if ":" in host or "." not in host:
        message = "A tunnel's hostname has a domain, and no port."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Write it like hitch.example.com.")
    return host


def with_options(config: Config, tunnel: bool | None, public_url: str | None) -> Config:
    """What `hitch up` was told. The tunnel that was set up is kept for a later `--tunnel`."""
    if public_url is not None and tunnel:
        message = "--public-url is for your own proxy, in place of a tunnel."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Leave out one of the two options.")
    if public_url is not None:
        issuer = public_address(public_url).issuer
        return config.model_copy(update={"use_tunnel": False, "public_url": issuer})
    if tunnel is None:
        return config
    return config.model_copy(update={"use_tunnel": tunnel, "public_url": None})


def with_tunnel(config: Config, **changes: str | None) -> Config:
    return config.model_copy(update={"tunnel": config.tunnel.model_copy(update=changes)})


def engine_stack() -> Stack:
    stack = Stack.current()
    require_engine(stack)
    return stack


def require_engine(stack: Stack) -> None:
    if not stack.has_engine:
        raise HitchError(
            Code.TUNNEL_FAILED,
            "A tunnel runs in a container, and this instance has no engine.",
            "Run a tunnel or a proxy yourself, and name it with `hitch up --public-url URL`.",
        )


def put_in_force(stack: Stack, config: Config) -> bool:
    """At once if hitch is running, which the answer tells. Call it with the lock held."""
    if stack.public_port() is not None:
        lifecycle.start(stack, config)
        return True
    if config.tunnel_in_use != stack.instance.config().tunnel_in_use:
        lifecycle.remove(stack)
    stack.instance.save(config)
    return False
