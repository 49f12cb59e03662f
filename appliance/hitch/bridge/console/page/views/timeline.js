// The audit log, newest first. It pages by sequence number, so its size does not matter.

import { get } from "../api.js";
import { h, multiline } from "../dom.js";
import { badge, code, empty, facts } from "../parts.js";
import { amended, link } from "../place.js";
import { capital, clock, duration, number } from "../words.js";

export const name = "timeline";
export const order = 2;

const ROWS = 100;
const TONES = { refused: "bad", failed: "bad", rejected: "bad", asked: "wait", approved: "good" };
const DECISIONS = ["allowed", "refused", "failed", "asked", "approved", "rejected"];
const NEWEST = { before: null, after: null, open: null };

export async function load(
  { kind, decision, tool, client, workspace, before, after, open },
  previous,
) {
  const filters = { kind, decision, tool, client, workspace };
  const asked = JSON.stringify([filters, before, after]);
  const kinds = previous?.kinds ?? (await get("pulse")).kinds;
  const isLive = !before && !after;
  if (previous?.asked === asked) {
    // Rows do not move under an owner who is reading them.
    const isHeld = Boolean(open || document.activeElement.closest(".records"));
    if (!isLive || isHeld) return { ...previous, isHeld };
    const fresh = await get("audit", { ...filters, after: previous.after, limit: ROWS });
    const all = [...fresh.records.reverse(), ...previous.records];
    const hasOlder = previous.hasOlder || all.length > ROWS;
    const records = all.slice(0, ROWS);
    if (!fresh.more) return { ...previous, records, hasOlder, isHeld, after: fresh.after };
  }
  const page = await get("audit", { ...filters, before, after, limit: ROWS });
  const [hasOlder, hasNewer] = after ? [true, page.more] : [page.more, !isLive];
  return {
    asked,
    kinds,
    isLive,
    hasOlder,
    hasNewer,
    records: page.records.reverse(),
    after: page.after,
  };
}

export function render(data, fields) {
  const { records, kinds } = data;
  const seen = (field) => records.map((record) => record[field]);
  const filters = h(
    "div.filters",
    { role: "search" },
    typed("tool", seen("tool"), fields),
    typed("client", seen("clientName"), fields),
    typed("workspace", seen("workspaceName"), fields),
    picked("kind", kinds, fields),
    picked("decision", DECISIONS, fields),
    h("div.actions", null, pager(data)),
  );
  if (!records.length) {
    const clear = h("a", { href: link(name) }, "Show everything");
    return [filters, empty("No record matches", "A filter takes a whole name or id. ", clear)];
  }
  const headings = ["Time", "Event", "", "Client", "Workspace", "Decision", "Took"];
  const stop = records.find((record) => `${record.seq}` === fields.open) ?? records[0];
  return [
    filters,
    h(
      "div.card.records",
      null,
      h(
        "div.record.head",
        { "aria-hidden": "true" },
        headings.map((each) => h("span", null, each)),
      ),
      records.map((record) => row(record, `${record.seq}` === fields.open, record === stop)),
    ),
  ];
}

const filter = (field) => (event) =>
  (location.hash = amended({ [field]: event.target.value.trim(), ...NEWEST }));

function typed(field, seen, fields) {
  const label = capital(field);
  const props = {
    type: "search",
    list: `${field}s`,
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
  };
  const options = [...new Set(seen.filter(Boolean))]
    .sort()
    .map((value) => h("option", { key: value, value }));
  return [
    h("input", { ...props, value: fields[field] ?? "", onchange: filter(field) }),
    h("datalist", { id: `${field}s` }, options),
  ];
}

function picked(field, values, fields) {
  return h(
    "select",
    { "aria-label": capital(field), value: fields[field] ?? "", onchange: filter(field) },
    h("option", { value: "" }, `Any ${field}`),
    values.map((value) => h("option", { value }, capital(value))),
  );
}

function pager({ records, isLive, isHeld, hasOlder, hasNewer }) {
  const turn = (label, isOn, fields) => {
    const props = { key: label, href: amended(isOn ? { ...NEWEST, ...fields } : {}) };
    return h("a.button", { ...props, "aria-disabled": !isOn && "true" }, label);
  };
  const [newest, oldest] = [records[0]?.seq, records.at(-1)?.seq];
  let state = isHeld ? badge("Held while you read") : badge("Live", "good");
  if (!isLive) state = newest && h("span.note", null, `${number(oldest)} to ${number(newest)}`);
  return [
    state,
    turn("Latest", !isLive || isHeld),
    turn("Newer", hasNewer && newest, { after: newest }),
    turn("Older", hasOlder && oldest, { before: oldest }),
  ];
}

function row(record, isOpen, isStop) {
  const { seq, at, kind, tool, decision, error, clientName, workspaceName, durationMs } = record;
  const onclick = () => location.replace(amended({ open: isOpen ? null : seq }));
  const props = {
    type: "button",
    "data-row": true,
    "aria-expanded": `${isOpen}`,
    tabindex: isStop ? 0 : -1,
  };
  const verdict =
    decision === "allowed"
      ? h("span.quiet", null, "Allowed")
      : badge(capital(decision), TONES[decision]);
  return h(
    "div.event",
    { key: seq },
    h(
      "button.record",
      { ...props, onclick },
      h("time.quiet", null, clock(at)),
      kind === "call" ? code(tool) : h("strong", null, capital(kind ?? "unreadable")),
      h("span.what", null, code(subject(record)), error && h("code.quiet", null, error)),
      h("span.who", null, clientName),
      h("span.where.quiet", null, workspaceName),
      h("span", null, decision && verdict),
      h("span.quiet", null, durationMs >= 0 && duration(durationMs)),
    ),
    isOpen && particulars(record),
  );
}

/** The one thing that best says what a record is about. */
function subject({ details = {} }) {
  const given = { ...details, ...details.arguments };
  const named = [
    "summary",
    "command",
    "code",
    "url",
    "machine",
    "query",
    "path",
    "paths",
    "glob",
    "subject",
    "tried",
    "client",
    "job_id",
    "jobId",
  ];
  const found = named.map((key) => given[key]).find(Boolean) ?? [
    ...new Set(given.edits?.map?.((edit) => edit?.path)),
  ];
  const word = (each) => (typeof each === "object" ? (each?.start ?? each?.path) : each);
  return [found].flat().map(word).filter(Boolean).join(" ").slice(0, 300);
}

function particulars({ seq, at, error, clientId, grantId, callId, changeId, details = {}, hash }) {
  const to = (view, id) => id && h("a", { href: link(view, { id }) }, code(id));
  const json = Object.keys(details).length > 0 && JSON.stringify(details, null, 2);
  return facts(
    ["Record", `${number(seq)}, ${new Date(at).toLocaleString()}`],
    ["Error", error && code(error)],
    ["Client", clientId && code(clientId)],
    ["Grant", grantId && code(grantId)],
    ["Call", callId && code(callId)],
    ["Change", to("changes", changeId)],
    ["Job", to("jobs", details.jobId)],
    ["Approval", to("approvals", details.approvalId)],
    ["Details", json && code(multiline(json))],
    ["Hash", code(hash)],
  );
}
