"""A small web app, run as a job or in a thread. It needs nothing but Python."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

SHOP = """<title>Shop</title><body style="font: 20px sans-serif; margin: 2em"><h1>Fruit shop</h1>
<form action="/order"><label>Name <input name="name"></label>
<select name="fruit" aria-label="Fruit"><option>Apple<option>Pear</select>
<button>Order</button></form>
<button onclick="fetch('/stock').then(r => r.text()).then(t => stock.textContent = t)">Count
</button><p id="stock">Not counted</p>
<script>document.write(navigator.onLine ? 'Online' : 'Offline')</script>"""


class App(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        given = {name: values[0] for name, values in parse_qs(parts.query).items()}
        body = {
            "/": SHOP,
            "/stock": "12 in stock",
            "/order": f"<h1>One {given.get('fruit')} for {given.get('name')}</h1>",
            "/page": given.get("html", ""),
        }.get(parts.path)
        self.send_response(302 if "to" in given else 404 if body is None else 200)
        self.send_header("Location", given.get("to", "/"))
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(("Not here" if body is None else body).encode())

    def log_message(self, *_):
        if __name__ == "__main__":
            print(self.path, flush=True)


def server(port=0):
    return ThreadingHTTPServer(("127.0.0.1", port), App)


if __name__ == "__main__":
    listening = server(int(sys.argv[1]))
    print("listening", flush=True)
    listening.serve_forever()
