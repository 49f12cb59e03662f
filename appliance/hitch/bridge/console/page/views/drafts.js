// Each chat's private clone as one diff, and the four things that the owner can do with it.

import { act, button, confirmed, prompted } from "../acts.js";
import { get, post } from "../api.js";
import { chosenPaths, diffView, isAllSeen } from "../diff.js";
import { h, multiline } from "../dom.js";
import * as parts from "../parts.js";
import { amended, chosen } from "../place.js";
import { author, count } from "../words.js";

const { code, empty, facts, heading, meta, missing, split, time, to, verdict } = parts;

export const name = "drafts";
export const order = 3.5;
export const tally = (pulse) => pulse.submittedDrafts;

const NOTE_CHARS = 1000;
const BRANCH_CHARS = 200;
// The owner's own edits make conflicts come and go, and nothing reports those.
const REVIEW_MS = 5000;

const ticks = new Map();

const path = (id, part = "") => `drafts/${encodeURIComponent(id)}${part}`;

export async function load(fields, previous) {
  const { drafts } = await get("drafts");
  const first = drafts.find((each) => each.status === "submitted") ?? drafts[0];
  const id = chosen(name, fields, first?.draftId);
  const entry = drafts.find((each) => each.draftId === id);
  const version = JSON.stringify([id, fields.as, entry]);
  const isSame = previous?.version === version;
  if (isSame && (fields.as || Date.now() - previous.at < REVIEW_MS)) return { ...previous, drafts };
  const asked = fields.as === "extend" ? { name: entry?.branch } : {};
  const shown = id && (await get(path(id, fields.as ? "/branch" : ""), asked).catch(missing));
  // The same list of files keeps the diff from being drawn again.
  if (shown?.digest && shown.digest === previous?.shown?.digest) shown.files = previous.shown.files;
  return { drafts, id, entry, shown, version, at: Date.now() };
}

export function render({ drafts, id, entry, shown }, fields) {
  const calm = empty(
    "There is no draft",
    "A draft is a chat's private clone of a project. Ask ChatGPT to work in one, and review it here.",
  );
  if (!drafts.length) return calm;
  const detail = entry && [
    heading(entry.name, meta(verdict(entry.label), ...describe(entry))),
    fields.as ? asBranch(entry, shown) : review(entry, shown),
  ];
  return split("Drafts", drafts.map(row), id, detail ?? empty("This draft is gone"));
}

const describe = (draft) => [
  [draft.workspaceName, draft.project].filter((each) => each !== ".").join("/"),
  author(draft),
  time(draft.updatedAt),
];

function row(draft) {
  const size = draft.changedFiles !== null && count(draft.changedFiles, "file");
  const { draftId: id, name: title, label } = draft;
  return { id, title, state: verdict(label), facts: [...describe(draft), size] };
}

/** A file stays unticked when the draft changes, and one that needs a check starts so. */
function untickedIn({ draftId }, { digest, cautions = {} }) {
  const last = ticks.get(draftId);
  if (last && last.digest === digest) return last.unticked;
  const kept = [...(last?.unticked ?? [])].filter((file) => !Object.hasOwn(last.cautions, file));
  const unticked = new Set([...kept, ...Object.keys(cautions)]);
  ticks.set(draftId, { digest, cautions, unticked });
  return unticked;
}

function review(draft, shown) {
  const unticked = untickedIn(draft, shown);
  const options = { key: `${draft.draftId} ${shown.digest}`, selectable: true, unticked };
  if (shown.missing) return [choices(draft, { files: [] }, options), shown.missing];
  const { text, sentence } = draft.testsLabel;
  const tests = [verdict(draft.testsLabel), " ", sentence, " "];
  const said = (words) => words && h("bdi.said", null, multiline(words));
  const conflict = ([file, hunks]) => [code(file), ` (${hunks.join(", ")})`];
  return [
    choices(draft, shown, options),
    warning("bad", "These cannot be applied:", Object.values(shown.refused)),
    warning(
      "bad",
      "You have changed the same lines. Send it back for the model to resolve, or untick these:",
      Object.entries(shown.conflicts).map(conflict),
    ),
    warning(
      "bad",
      "These may be mistakes. They are applied only if you tick them:",
      Object.entries(shown.cautions).map(([file, reason]) => [code(file), ` ${reason}`]),
    ),
    protectedFiles(shown),
    facts(
      ["The model says", said(draft.summary)],
      ["Your note", said(draft.note)],
      ["Tests", text && [tests, to("jobs", draft.tests?.jobId, "See the output")]],
      ["Its commits", shown.commits.length > 0 && h("ul.commits", null, shown.commits.map(commit))],
      ["Applied as", to("changes", draft.appliedChange)],
      ["Branch", draft.branch && code(draft.branch)],
    ),
    diffView(shown.files, options),
  ];
}

function warning(tone, sentence, items) {
  const list = items.map((each) => h("li", null, each));
  const parts = [h("p", null, sentence), h("ul", null, list)];
  return items.length > 0 && h("div.banner.outcome", { key: sentence, class: tone }, parts);
}

function protectedFiles(shown) {
  const sentence = "Programs on your machine obey these files unasked, so read them with care:";
  return warning("wait", sentence, shown.protected.map((each) => code(each)));
}

function commit({ id, author, subject, message, paths, totalPaths }) {
  const more = totalPaths > paths?.length && ` and ${totalPaths - paths.length} more`;
  return h(
    "li",
    null,
    code(id.slice(0, 12)),
    " ",
    h("bdi.said", null, multiline(message ?? subject)),
    meta(author, paths && [paths.join(", "), more]),
  );
}

function requireSeen(shown, paths, options) {
  const risky = shown.files.filter((file) => shown.protected.includes(file.path));
  const unseen = risky.filter((file) => paths.includes(file.path) && !isAllSeen([file], options));
  if (unseen.length) throw new Error(`Open the diff of ${unseen[0].path} first: it is protected.`);
}

function choices(draft, shown, options) {
  const paths = chosenPaths(shown.files, options);
  const send = (part, body) => post(path(draft.draftId, part), body);
  // The digest is of what is on this screen, so nothing else can be applied by it.
  const apply = act(async () => {
    requireSeen(shown, paths, options);
    const { changeId, totalChanges } = await send("/apply", { digest: shown.digest, paths });
    if (!changeId) return "Your files had all of that already.";
    return [`Applied: ${count(totalChanges, "path")} written. `, to("changes", changeId, "Undo…")];
  });
  const sendBack = act(async () => {
    const how = "The model gets your note with its next reply from this draft.";
    const note = await prompted("Send this draft back?", how, "Send back", "Note", NOTE_CHARS, "primary");
    if (note === null) return null;
    await send("/return", { note: note || "The owner sent this draft back." });
    return "Sent back. Tell the chat to go on.";
  });
  const discard = act(async () => {
    const loss = `${draft.loss} This cannot be undone.`;
    if (draft.loss && !(await confirmed(`Discard ${draft.name}?`, loss, "Discard"))) return null;
    await send("/discard", { updatedAt: draft.updatedAt });
    location.hash = amended({ id: null });
    return "Discarded.";
  });
  const some = paths.length < shown.files.length ? ` ${count(paths.length, "file")}` : "";
  const hasWork = shown.files.length > 0 || shown.commits?.length > 0;
  const isBlocked = (file) => [shown.refused, shown.conflicts].some((all) => Object.hasOwn(all, file));
  const isNext = draft.status !== "branched" && !paths.some(isBlocked);
  const take = (as) => () => (location.hash = amended({ as }));
  return h(
    "div.banner.decide",
    { class: draft.label.tone },
    h("p", null, draft.label.sentence),
    button("Discard", discard),
    button("Send back", sendBack),
    hasWork && draft.hasRepository && button("Take as branch…", take("branch")),
    draft.branch && draft.status !== "branched" && button("Extend its branch…", take("extend")),
    paths.length > 0 && button(`Apply${some}`, apply, isNext ? "primary" : undefined),
  );
}

function asBranch(draft, plan) {
  const back = () => (location.hash = amended({ as: null }));
  const options = { key: `${draft.draftId} ${plan.digest}` };
  const make = act(async () => {
    requireSeen(plan, plan.protected, options);
    const how = `Your files and HEAD stay as they are. With no name, it is ${draft.name}.`;
    const ask = () => prompted("Name the branch", how, "Make branch", "Branch", BRANCH_CHARS, "primary");
    const typed = plan.extends ? draft.branch : await ask();
    if (typed === null) return null;
    const body = { digest: plan.digest, branch: typed || draft.name };
    const { branch } = await post(path(draft.draftId, "/branch"), body);
    back();
    return [plan.extends ? "Extended the branch " : "Made the branch ", code(branch), "."];
  });
  const what = plan.commits && `The branch would have ${count(plan.commits.length, "new commit")}.`;
  return [
    h(
      "div.banner.decide.wait",
      null,
      h("p", null, what ?? "No branch can be made.", " ", plan.warning),
      button("Back", back),
      plan.commits && button(plan.extends ? `Extend ${draft.branch}` : "Make branch", make, "primary"),
    ),
    plan.missing ?? [
      protectedFiles(plan),
      facts(["Commits", h("ul.commits", null, plan.commits.map(commit))]),
      diffView(plan.files, options),
    ],
  ];
}
