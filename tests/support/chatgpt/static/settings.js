import { faults, make, post, sleep } from "./elements.js";

const { names, switches, asksFirst, offersSignIn, popup } = await (await fetch("/page/settings")).json();
const modal = make(`<div role="dialog" data-testid="modal-settings"><h2>Settings</h2><div></div></div>`);
const panel = modal.lastElementChild;
const button = (textContent, onclick) => Object.assign(make(`<button></button>`), { textContent, onclick });

function dialog(...children) {
  const element = make(`<div role="dialog"></div>`);
  element.append(...children);
  return document.body.appendChild(element);
}

function security() {
  for (const [label, on] of Object.entries(switches)) {
    const row = make(`<p>${label} <button role="switch" aria-label="${label}" aria-checked="${on}">◐</button></p>`);
    const control = row.lastElementChild;
    const flip = async () => (control.ariaChecked = await post("/page/switch", { label }));
    control.onclick = asksFirst ? () => dialog(button("Enable", flip)) : flip;
    panel.append(row);
  }
}

function signIn(name) {
  dialog(button(`Sign in with ${name}`, async () => {
    const target = popup ? open() : window;
    target.location = await post("/page/connect", { name, origin: location.origin });
  }));
}

function list() {
  for (const name of names) {
    const row = make(`<div><div><button><div><span data-testid="plugin-icon-wrapper">▣</span></div>
      <div class="min-w-0"><div class="truncate"></div></div></button></div></div>`);
    row.querySelector(".truncate").textContent = name;
    const connect = button("Connect", () => signIn(name));
    row.querySelector("button").onclick = async () => {
      await sleep(faults.render_seconds);
      panel.replaceChildren(name, connect, button("Delete"));
    };
    // The first one is offered from the list itself.
    if (name === names[0]) row.append(connect);
    panel.append(row);
  }
}

function create() {
  const form = make(`<form data-testid="modal-create-custom-connector">
    <p><label>Name <input id="custom-connector-name" name="name" required></label>
    <p><label>Description <textarea id="custom-connector-description" name="description"></textarea></label>
    <p><label>Server URL <input id="custom-connector-url" name="url" type="url" required></label>
    <p><label>Authentication <select id="custom-connector-auth" name="auth">
      <option value="NONE">No authentication<option value="OAUTH">OAuth</select></label>
    <p><label><input id="trust-checkbox" type="checkbox" required> I understand and want to continue</label>
    <p><button type="submit">Create as a plugin</button></form>`);
  const shown = dialog(form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const given = Object.fromEntries(new FormData(form));
    const sent = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(given) };
    const { ok, status } = await fetch("/backend-api/aip/connectors/mcp", sent);
    if (status === 409) return;
    if (!ok) return form.append(make(`<p role="alert">Error creating connector</p>`));
    shown.remove();
    if (offersSignIn) signIn(given.name);
  };
}

async function draw() {
  document.body.replaceChildren(modal);
  panel.replaceChildren();
  await sleep(faults.render_seconds);
  location.hash.startsWith("#settings/Security") ? security() : list();
  if (location.hash.includes("create-connector=true") && switches["Developer mode"] !== false) create();
}
addEventListener("hashchange", draw);
draw();
