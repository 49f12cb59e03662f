// The editor, and the attachments beside it.

// One paragraph for each line, which the editor takes in as it does any edit. A typed newline would
// submit a fragment, and a paste loses blank lines or is turned into an attachment.
function write({ css, text }) {
  const editor = shown(document, css.composer)[0];
  const lines = document.createDocumentFragment();
  for (const line of text.split("\n")) {
    lines.appendChild(document.createElement("p")).append(line || document.createElement("br"));
  }
  editor.replaceChildren(lines);
  editor.dispatchEvent(new InputEvent("input", { bubbles: true, inputType: "insertText" }));
}

function draft({ css }) {
  const editor = shown(document, css.composer)[0];
  const lines = [...(editor?.childNodes ?? [])].map((line) => verbatim(line).replace(/\n$/, ""));
  const chips = outermost(formOf(css), css.attachment);
  const send = shown(formOf(css), css.send)[0];
  return {
    text: lines.join("\n").toWellFormed(),
    attachments: chips.length,
    uploading: chips.some((chip) => within(chip, css.attachment_busy)),
    refused: chips.some((chip) => within(chip, css.attachment_failed)),
    hasSend: Boolean(send),
    sendable: Boolean(send) && !send.matches(":disabled, [aria-disabled='true']"),
    model: shown(document, css.model_picker)[0]?.innerText.trim().slice(0, 200) ?? null,
  };
}
