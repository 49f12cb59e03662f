// Who has been paired, and the way to end that.

import { act, button, confirmed } from "../acts.js";
import { get, post } from "../api.js";
import { h } from "../dom.js";
import { badge, code, empty, meta, time } from "../parts.js";
import { link } from "../place.js";
import { count } from "../words.js";

export const name = "clients";
export const order = 6;

export const load = () => get("clients");

export function render({ clients }) {
  if (!clients.length) {
    return empty(
      "No client is paired",
      "Run ",
      code("hitch pair"),
      ", add hitch's address to ChatGPT, and enter the code.",
    );
  }
  return [
    h("ul.card.rows", null, clients.map(row)),
    h(
      "p.note",
      null,
      "A name is the client's own claim. The host below it is where its access may be sent.",
    ),
  ];
}

function row(client) {
  const revoke = act(async () => {
    const consequence =
      "Its tokens stop working at once. To come back it must be added and paired anew.";
    if (!(await confirmed(["Revoke ", h("bdi", null, client.name), "?"], consequence, "Revoke")))
      return null;
    await post("clients/revoke", { clientId: client.id });
    return "The client is revoked.";
  });
  const calls = h("a.button", { href: link("timeline", { client: client.id }) }, "Calls");
  const state = client.grants ? badge(count(client.grants, "grant"), "good") : badge("Expired");
  const renewed = client.issuedAt && ["last token ", time(client.issuedAt)];
  return h(
    "li.client",
    { key: client.id },
    h(
      "div",
      null,
      h("h2", null, h("strong", null, client.name), " ", state),
      meta(client.hosts.join(", "), renewed, code(client.id)),
      h(
        "div.chips",
        null,
        client.scopes.map((scope) => code(scope)),
      ),
    ),
    h("div.actions", null, calls, button("Revoke", revoke, "danger")),
  );
}
