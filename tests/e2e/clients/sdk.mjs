// The TypeScript SDK pairs by its own OAuth flow, works, and refreshes. Prints what it saw.
const { GENERATION, MODE, MCP_URL, PAIRING_CODE, CALLS } = process.env;
const modules =
  GENERATION === "1"
    ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/auth.js"]
    : ["client"];
const { Client, StreamableHTTPClientTransport, UnauthorizedError } = Object.assign(
  {},
  ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

// Never fetched: the redirect is read, not followed.
const redirectUrl = "http://127.0.0.1:9/callback";
const kept = { consents: 0 };
const authProvider = {
  redirectUrl,
  clientMetadata: {
    client_name: "TypeScript SDK",
    redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
  },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  // The owner, at the consent page.
  async redirectToAuthorization(url) {
    kept.consents += 1;
    const [, request_id] = (await (await fetch(url)).text()).match(/"request_id" value="(.+?)"/);
    const body = new URLSearchParams({ request_id, pairing_code: PAIRING_CODE });
    const reply = await fetch(new URL(url.pathname, url), { method: "POST", body, redirect: "manual" });
    if (reply.status !== 303) throw new Error(`Consent ${kept.consents} got ${reply.status}.`);
    kept.callback = new URL(reply.headers.get("location")).searchParams;
  },
};

const newTransport = () => new StreamableHTTPClientTransport(new URL(MCP_URL), { authProvider });
const newClient = () => new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: MODE } });

const refused = newTransport();
await newClient().connect(refused).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
await refused.finishAuth(GENERATION === "1" ? kept.callback.get("code") : kept.callback);

const [client, transport] = [newClient(), newTransport()];
await client.connect(transport);
const tools = (await client.listTools()).tools.map((tool) => tool.name);

// As if the hour were over.
const first = kept.tokens.access_token;
await fetch(new URL("/oauth/revoke", MCP_URL), { method: "POST", body: new URLSearchParams({ token: first }) });

const results = [];
for (const call of JSON.parse(CALLS)) results.push(await client.callTool(call));
const refreshed = kept.tokens.access_token !== first;
const version = transport.protocolVersion;
console.log(JSON.stringify({ version, tools, results, refreshed, consents: kept.consents }));
await client.close();
