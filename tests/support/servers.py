"""A job that serves, for tests that connect to it."""

# Answers each line in upper case, on each connection, and exits at the line "quit".
ECHO = """
import os, socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            if line == b"quit\\n":
                os._exit(0)
            self.wfile.write(line.upper())
server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Echo)
open("/tmp/servers-own", "w").close()
print("ready")
server.serve_forever()
"""


def start_echo(project):
    """Returns the id of a job that listens on port 8000 of its own loopback."""
    (project / "echo.py").write_text(ECHO)
    return project.started("exec python3 echo.py", timeout_ms=600_000)
