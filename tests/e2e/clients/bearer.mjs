// Adds MCP_TOKEN to each request and passes it to MCP_URL, for a suite that cannot send a token.
// Prints its own address. Whoever can reach that has the token's powers while this runs.
import http from "node:http";

const target = new URL(process.env.MCP_URL);
const own = () => `127.0.0.1:${proxy.address().port}`;

const proxy = http.createServer((request, response) => {
  const headers = { ...request.headers, authorization: `Bearer ${process.env.MCP_TOKEN}` };
  // Any other Host or Origin passes as it is, so that it is hitch that refuses it.
  if (headers.host === own()) headers.host = target.host;
  if (headers.origin === `http://${own()}`) headers.origin = target.origin;
  const options = { method: request.method, path: request.url, headers };
  const onward = http.request(target, options, (reply) => {
    reply.pipe(response.writeHead(reply.statusCode, reply.headers));
  });
  request.pipe(onward.on("error", () => response.destroy()));
});
proxy.listen(0, "127.0.0.1", () => console.log(`http://${own()}${target.pathname}`));
