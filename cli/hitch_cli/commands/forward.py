"""`hitch forward`: opens a running job's port on this machine's loopback."""

import signal
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, note


def forward(
    job: Annotated[
        str, Argument(metavar="JOB", help="A running job's id, from the model or `hitch console`.")
    ],
    port: Annotated[
        int, Argument(min=1, max=65535, metavar="PORT", help="The port that the job listens on.")
    ],
    local_port: Annotated[
        int | None,
        Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port to open here, or 0 for any free one. Default: the same as PORT.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Open a running job's port on 127.0.0.1, until the job ends or you press Ctrl+C.

    A page that you open there runs the model's code in your browser, which has a network. Use a
    private window. With --json, the result is printed once the port is open.

    \b
    Examples:
      hitch forward job_3f9c2a71b0de 5173
      hitch forward job_3f9c2a71b0de 80 --local-port 8080
    """
    from hitch_cli.admin.forwarding import HOST, forward_port, listen
    from hitch_cli.deploy.stack import Stack

    for number in (signal.SIGTERM, signal.SIGHUP):
        # An ignored signal, as under nohup, stays ignored.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    stack = Stack.current()
    with listen(port if local_port is None else local_port) as listener:
        opened = listener.getsockname()[1]
        url = f"http://{HOST}:{opened}"

        def announce() -> None:
            fields = {"jobId": job, "port": port, "localPort": opened, "url": url}
            answer(as_json, fields, f"{url} leads to port {port} of {job}. Ctrl+C closes it.")
            note("hitch: its pages run the model's code with your network; use a private window")

        def report_refusal() -> None:
            note(f"hitch: nothing in the job answers on port {port}")

        with suppress(KeyboardInterrupt):
            forward_port(stack, job, port, listener, announce, report_refusal)
            note("hitch: the job has ended")
