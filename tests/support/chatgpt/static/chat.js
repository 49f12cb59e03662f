import { composer } from "./composer.js";
import { faults, make, post, show, sleep, wall } from "./elements.js";

let { id, project, loaded, models } = window.given;
let model = models[0];
let busy = false;
let asked = 0;

const sidebar = make(`<nav></nav>`);
const main = make(`<main><header></header><div class="thread"><div></div><div></div></div>
  <div><button data-testid="stop-button" aria-label="Stop dictation">Stop dictation</button></div></main>`);
const [header, { children: [thread, notices] }] = main.children;
const limit = make(`<div role="alert" data-testid="rate-limit-message">You've reached your limit. Try again later.</div>`);
const picker = make(`<button data-testid="model-switcher-dropdown-button" aria-haspopup="menu"></button>`);
const menu = make(`<div role="menu"></div>`);

function choose(name) {
  picker.textContent = model = name;
  picker.ariaLabel = `Model selector, current model is ${name}`;
}
for (const name of models) {
  const slug = name.toLowerCase().replaceAll(" ", "-");
  const item = make(`<div role="menuitem" data-testid="model-switcher-${slug}">${name}</div>`);
  item.onclick = () => (faults.picker_stuck || choose(name), menu.remove());
  menu.append(item);
}
picker.onclick = () => show(menu, header, !menu.isConnected);
addEventListener("keydown", (event) => event.key === "Escape" && menu.remove());
choose(model);

const act = (act) => post("/page/act", { id, act }).then(update);
thread.onclick = ({ target }) => target.dataset.act && act(target.dataset.act);

const { form, offerStop } = composer(
  async (text, files) => {
    const sent = { id, text, files, model, project: project || faults.project };
    ({ id } = await post("/page/send", { ...sent, delay: faults.send_seconds }));
    await update();
  },
  () => faults.stop_ignored || act("stop"),
);

// Only what has changed is drawn again.
function draw(parent, sources, build) {
  parent.drawn ??= [];
  for (const { element } of parent.drawn.splice(sources.length)) element.remove();
  sources.forEach((source, index) => {
    const old = parent.drawn[index];
    if (old?.source === String(source)) return;
    const element = build(source);
    old ? old.element.replaceWith(element) : parent.append(element);
    parent.drawn[index] = { source: String(source), element };
  });
}

function turn(html) {
  const element = make(html);
  element.querySelectorAll("img[data-blob]").forEach(async (image) => {
    const address = image.dataset.blob;
    delete image.dataset.blob;
    image.src = URL.createObjectURL(await (await fetch(address)).blob());
  });
  return element;
}

const link = ([href, textContent]) => Object.assign(document.createElement("a"), { href, textContent });

async function update() {
  const mine = ++asked;
  const view = await (await fetch(`/page/view?${new URLSearchParams({ id, loaded })}`)).json();
  if (mine !== asked) return;
  if (view.challenge) return location.reload();
  busy = view.busy;
  show(wall, header, view.wall);
  show(limit, notices, view.limited);
  draw(sidebar, view.sidebar, link);
  draw(thread, view.turns, turn);
  offerStop(Boolean(view.stoppable));
  if (view.turns.length) notices.querySelector("[data-testid=conversation-not-found]")?.remove();
  if (view.path && !location.pathname.includes("/c/"))
    history.replaceState(null, "", view.path + (faults.trailing_slash ? "/" : ""));
  if (view.missing) {
    const notice = make(`<div role="alert" data-testid="conversation-not-found"></div>`);
    notice.textContent = `Unable to load conversation ${id}`;
    notices.append(notice);
    id = "";
    history.replaceState(null, "", "/");
  }
}

header.append(picker);
show(wall, header, window.given.wall);
main.append(form);
document.body.append(sidebar, main);
await sleep(faults.render_seconds);
// Short polls: held connections would use up the six that a browser allows to one host.
for (let tick = 0; ; tick++) {
  if (busy || tick % 5 === 0) await update().catch(() => {});
  await sleep(0.1);
}
