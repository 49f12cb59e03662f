// Who can reach hitch, what it serves, and what holds a command in.

import { get } from "../api.js";
import { h } from "../dom.js";
import { badge, code, facts, time } from "../parts.js";
import { link } from "../place.js";
import { capital, count, number } from "../words.js";

export const name = "overview";
export const order = 1;

// The status looks at every workspace, and the connection asks the tunnel.
const FRESH_MS = 10_000;

export async function load(_, previous) {
  const pulse = await get("pulse");
  if (previous && Date.now() - previous.at < FRESH_MS) return { ...previous, pulse };
  const [status, way] = await Promise.all([get("status"), get("connection", { ask_tunnel: true })]);
  return { pulse, status, way, at: Date.now() };
}

export function render({ pulse, status, way }) {
  return [
    h(
      "div.figures",
      null,
      figure("approvals", pulse.waitingApprovals, "Waiting for you", "wait"),
      figure("jobs", pulse.runningJobs, "Running now"),
      figure("clients", status.auth.grants, "Live grants"),
    ),
    h("div.panels", null, connection(pulse, status, way), isolation(status.isolation)),
    panel("Workspaces", null, h("ul.rows", null, status.workspaces.map(workspace))),
  ];
}

function figure(view, value, label, tone) {
  const props = { href: link(view), class: value > 0 && tone };
  return h("a.card.figure", props, h("span", null, label), h("b", null, number(value)));
}

function panel(title, state, ...content) {
  return h("section.card.panel", null, h("header", null, h("h2", null, title), state), content);
}

function connection({ pausedSince, localUrl }, { auth, toolsets, version }, way) {
  const { tunnel, tunnelReady, publicUrl, lastCall } = way;
  let state = badge("This machine only");
  if (publicUrl || tunnel) {
    const isConnected = lastCall && !lastCall.lapsed && lastCall.url === publicUrl;
    state = isConnected ? badge("Connected", "good") : badge("No call yet at this address", "wait");
  }
  // ngrok is not asked.
  const isDown = tunnel && tunnel.kind !== "ngrok" && !tunnelReady;
  if (isDown) state = badge("The tunnel is not ready", "bad");
  return panel(
    "Connection",
    pausedSince ? badge("Paused", "wait") : state,
    facts(
      ["Public address", publicUrl ? code(publicUrl) : "None"],
      ["Local address", code(`${localUrl}/mcp`)],
      ["Tunnel", capital(tunnel?.kind ?? "none")],
      ["Last call", lastCall && [lastCall.clientName, ", ", time(lastCall.at)]],
      ["Paired", count(auth.clients, "client")],
      ["Pairing code", auth.pairingActive ? "One is waiting to be used" : "None is open"],
      ["Toolsets", toolsets.join(", ")],
      ["Version", version],
    ),
  );
}

function isolation({ ok, kind, runtime, checks, notEnforced }) {
  const passed = `${checks.filter((check) => check.ok).length} of ${checks.length} checks passed`;
  const mark = (check) =>
    h("span.mark", { class: check.ok ? "good" : "bad" }, check.ok ? "✓ " : "Failed: ");
  const sandbox = kind === "none" ? "None, so commands are off" : capital(kind);
  return panel(
    "Isolation",
    kind === "none" ? badge("Commands are off", "wait") : badge(passed, ok ? "good" : "bad"),
    facts(
      ["Sandbox", sandbox],
      ["Runtime", runtime],
      ...checks.map((check) => [capital(check.name), [mark(check), check.detail]]),
      ["Not enforced", notEnforced.join(", ")],
    ),
  );
}

function workspace({ workspaceName, rootPath, chatgptMode, problem }) {
  const state = problem ? badge(problem, "bad") : badge(chatgptMode);
  return h("li", null, h("strong", null, workspaceName), h("code.quiet", null, rootPath), state);
}
