import { faults, isOlder, make, post, sleep, words } from "./elements.js";

const { names, switches, asksFirst, offersSignIn, popup } = await (await fetch("/page/settings")).json();
const modal = make(`<${isOlder ? 'div role="dialog" data-testid="modal-settings"' : "main"}><h2>⚙</h2><div></div>`);
const panel = modal.lastElementChild;
const button = (textContent, onclick) => Object.assign(make(`<button></button>`), { textContent, onclick });

function dialog(...children) {
  const element = make(`<div role="dialog"></div>`);
  element.append(...children);
  return document.body.appendChild(element);
}

function security() {
  for (const [label, on] of Object.entries(switches)) {
    const row = make(`<p>${label} <button role="switch" aria-label="${words[label] ?? label}" aria-checked="${on}">◐</button></p>`);
    const control = row.lastElementChild;
    const flip = async () => (control.ariaChecked = switches[label] = await post("/page/switch", { label }));
    control.onclick = asksFirst ? () => dialog(button("Enable", flip)) : flip;
    panel.append(row);
  }
}

function signIn(name) {
  dialog(button(`${words["Sign in with"]} ${name}`, async () => {
    const target = popup ? open() : window;
    target.location = await post("/page/connect", { name, origin: location.origin });
  }));
}

function list() {
  for (const name of names) {
    const row = make(isOlder ? `<div><div><button><div><span data-testid="plugin-icon-wrapper">▣</span></div>
      <div class="min-w-0"><div class="truncate"></div></div></button></div></div>`
      : `<li><a href="/settings/plugins-settings/plugin_1"><span class="truncate"></span></a>
      <button aria-haspopup="menu">…</button></li>`);
    row.querySelector(".truncate").textContent = name;
    const connect = button(words.Connect, () => signIn(name));
    row.querySelector("a, button").onclick = async (event) => {
      event.preventDefault();
      await sleep(faults.render_seconds);
      panel.replaceChildren(name, connect, button(words.Delete));
    };
    // The first one is offered from the list itself.
    if (name === names[0]) row.append(connect);
    panel.append(row);
  }
}

const OLDER_FORM = `<form data-testid="modal-create-custom-connector">
    <p><label>Name <input id="custom-connector-name" name="name" required></label>
    <p><label>Description <textarea id="custom-connector-description" name="description"></textarea></label>
    <p><label>Server URL <input id="custom-connector-url" name="url" type="url" required></label>
    <p><label>Authentication <select id="custom-connector-auth" name="auth">
      <option value="NONE">No authentication<option value="OAUTH">OAuth</select></label>
    <p><label><input id="trust-checkbox" type="checkbox" required> I understand and want to continue</label>
    <p><button type="submit">${words["Create as a plugin"]}</button></form>`;
const CURRENT_FORM = `<form><p><input aria-label="Name" name="name" required>
    <p><textarea aria-label="${words.Description}" name="description"></textarea>
    <p><input aria-label="${words["Server URL"]}" placeholder="https://example.com/mcp" name="url" required>
    <p><select name="auth"><option value="NONE">–<option value="OAUTH">OAuth</select>
    <p><button type="button" role="checkbox" aria-checked="false" onclick="this.ariaChecked = true">☐</button>
    <p><button type="submit">${words["Create as a plugin"]}</button></form>`;

function create() {
  if (switches["Developer mode"] === false) return;
  const form = make(isOlder ? OLDER_FORM : CURRENT_FORM);
  const shown = dialog(form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.querySelector("[aria-checked=false]")) return;
    const given = Object.fromEntries(new FormData(form));
    const sent = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(given) };
    const { ok, status } = await fetch("/backend-api/aip/connectors/mcp", sent);
    if (status === 409) return;
    if (!ok) return form.append(make(`<p role="alert">Error creating connector</p>`));
    shown.remove();
    if (offersSignIn) signIn(given.name);
  };
}

function plus() {
  const opener = make(`<button aria-haspopup="menu" aria-label="${words.Add}">+</button>`);
  const menu = make(`<div role="menu"><div role="menuitem">${words["Add custom MCP server"]}</div></div>`);
  opener.onclick = () => document.body.append(menu);
  menu.onclick = () => (menu.remove(), create());
  panel.append(opener);
}

async function draw() {
  document.body.replaceChildren(modal);
  panel.replaceChildren();
  await sleep(faults.render_seconds);
  if (!isOlder) return security(), plus(), list();
  location.hash.startsWith("#settings/Security") ? security() : list();
  if (location.hash.includes("create-connector=true")) create();
}
addEventListener("hashchange", draw);
draw();
