// A unified diff, file by file, with line numbers.

import { h } from "./dom.js";
import { badge } from "./parts.js";
import { amended, here } from "./place.js";
import { count, number } from "./words.js";

const FIRST_LINES = 1000;
const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const HEADER = /^(?:---|\+\+\+) (.*?)(?: {2}\(([^()]*)\)(?: +\[([^[\]]*)\])?)?$/s;

/** A hunk's own counts say where it ends, so no line of a file can pass for a header. */
function parse(lines) {
  const files = [];
  let file,
    old,
    fresh,
    left = 0;
  const begin = (path, before) => files.push((file = { path, before, rows: [] }));
  for (const line of lines) {
    const sign = line[0];
    if (left > 0 && " +-".includes(sign)) {
      left -= sign === " " ? 2 : 1;
      const kind = { " ": "same", "+": "added", "-": "removed" }[sign];
      file.rows.push({ kind, old: sign !== "+" && old++, fresh: sign !== "-" && fresh++, line });
    } else if (line.startsWith("--- ")) {
      begin(...line.match(HEADER).slice(1));
    } else if (file && line.startsWith("+++ ")) {
      [file.newPath, file.after, file.reason] = line.match(HEADER).slice(1);
    } else {
      if (!file) begin("");
      const hunk = line.match(HUNK);
      if (hunk) [old, fresh, left] = [+hunk[1], +hunk[3], +(hunk[2] ?? 1) + +(hunk[4] ?? 1)];
      file.rows.push({ kind: "remark", line });
    }
  }
  return files;
}

/** In a request for approval, the bridge has already spelt out what is invisible. */
export function marked(text) {
  const pieces = text.split(/((?:⟨U\+[0-9A-F]+⟩)+)/);
  return pieces.map((piece, index) => (index % 2 ? h("span.unseen", null, piece) : piece));
}

function row({ kind, old, fresh, line }) {
  const [sign, text] = kind === "remark" ? ["", line] : [line[0], line.slice(1)];
  const gutter = [old, fresh, sign].map((mark) => h("span.gutter", null, mark));
  return h("div.line", { class: kind }, gutter, h("span.text", null, marked(text)));
}

function states({ before, after }) {
  if (!after || before === after) return null;
  if (before === "missing") return `new ${after}`;
  return after === "missing" ? "deleted" : `${before} → ${after}`;
}

function section(file) {
  const tally = (kind, sign) => {
    const lines = file.rows.filter((each) => each.kind === kind).length;
    return lines > 0 && h("span.tally", { class: kind }, sign, number(lines));
  };
  const moved = file.newPath && file.newPath !== file.path && [" → ", file.newPath];
  return h(
    "section.file",
    null,
    h(
      "h3",
      null,
      h("code", null, marked(file.path), moved),
      file.reason && badge(file.reason, "wait"),
      h("span.quiet", null, states(file)),
      tally("added", "+"),
      tally("removed", "−"),
    ),
    file.rows.map(row),
  );
}

let last = {};

/** A long one comes in steps. It is worked out once, however often the page is refreshed. */
export function diff(lines) {
  const limit = Number(here().fields.lines) || FIRST_LINES;
  if (last.lines !== lines || last.limit !== limit) {
    last = { lines, limit, files: parse(lines.slice(0, limit)).map(section) };
  }
  const rest = lines.length - limit;
  const more = h("a.more", { href: amended({ lines: limit * 2 }) }, `${count(rest, "more line")}…`);
  return h("div.diff", null, last.files, rest > 0 && more);
}

/** Whether the owner has all of it before them. */
export const isWhole = (lines) => lines.length <= (Number(here().fields.lines) || FIRST_LINES);
