import { baseKeymap, splitBlock } from "prosemirror-commands";
import { keymap } from "prosemirror-keymap";
import { Fragment, Schema, Slice } from "prosemirror-model";
import { EditorState } from "prosemirror-state";
import { EditorView } from "prosemirror-view";
import { faults, make, show, sleep } from "./elements.js";

const paragraph = { content: "text*", toDOM: () => ["p", 0], parseDOM: [{ tag: "p" }] };
const schema = new Schema({ nodes: { doc: { content: "paragraph+" }, paragraph, text: {} } });
const lines = (text) =>
  text.split(/\r\n?|\n/).map((line) => schema.node("paragraph", null, line ? schema.text(line) : []));

export function composer(onSend, onStop) {
  const form = make(`<form><div></div><div></div><input type="file" multiple hidden><div></div></form>`);
  const [tray, place, input, buttons] = form.children;
  const send = make(`<button data-testid="send-button" aria-label="Send prompt">Send</button>`);
  const stop = make(`<button type="button" data-testid="stop-button" aria-label="Stop streaming">Stop</button>`);
  const chips = new Map();
  let ignored = faults.ignored_sends;
  let stoppable = false;

  const plugins = [keymap({ Enter: () => (submit(), true), "Shift-Enter": splitBlock }), keymap(baseKeymap)];
  const holding = (text) => EditorState.create({ doc: schema.node("doc", null, lines(text)), plugins });
  const view = new EditorView(place, {
    state: holding(faults.draft),
    attributes: { id: "prompt-textarea", role: "textbox" },
    clipboardTextParser: (text) => new Slice(Fragment.from(lines(text)), 1, 1),
    dispatchTransaction(transaction) {
      view.updateState(view.state.apply(transaction));
      refresh();
    },
  });
  const text = () => view.state.doc.content.content.map((line) => line.textContent).join("\n").trim();

  function refresh() {
    send.disabled = [...chips.values()].includes(null) || !(text() || chips.size);
    show(send, buttons, !stoppable);
    show(stop, buttons, stoppable);
  }

  function submit() {
    if (send.disabled || stoppable || ignored-- > 0) return;
    onSend(text(), [...chips.values()]);
    chips.clear();
    tray.replaceChildren();
    view.updateState(holding(""));
    refresh();
  }

  async function attach(file) {
    const chip = make(`<div data-testid="file-chip"><span></span><span role="progressbar">…</span>
      <button type="button" aria-label="Remove file">×</button></div>`);
    const [name, progress, remove] = chip.children;
    name.textContent = chip.ariaLabel = file.name;
    remove.onclick = () => (chips.delete(chip), chip.remove(), refresh());
    chips.set(chip, null);
    tray.append(chip);
    refresh();
    await sleep(faults.upload_seconds);
    if (faults.uploads_fail) return progress.replaceWith(make(`<span role="alert">Upload failed</span>`));
    const query = new URLSearchParams({ name: file.name, type: file.type });
    const key = await (await fetch(`/page/upload?${query}`, { method: "POST", body: file })).json();
    if (chips.has(chip)) chips.set(chip, key);
    progress.remove();
    refresh();
  }

  form.onsubmit = (event) => (event.preventDefault(), submit());
  stop.onclick = onStop;
  input.onchange = () => ([...input.files].forEach(attach), (input.value = ""));
  refresh();
  return { form, offerStop: (wanted) => ((stoppable = wanted), refresh()) };
}
