// Commands that run or have run, with the end of their output.

import { act, button } from "../acts.js";
import { get, post } from "../api.js";
import { h, multiline } from "../dom.js";
import { badge, code, empty, heading, meta, missing, split, time } from "../parts.js";
import { chosen, link } from "../place.js";
import { capital, count, duration } from "../words.js";

export const name = "jobs";
export const order = 4;
export const tally = (pulse) => pulse.runningJobs;

const TONES = { running: "live", ok: "good", failed: "bad", timeout: "bad", blocked: "bad" };

export async function load(fields, previous) {
  const { jobs } = await get("jobs");
  const id = chosen(name, fields, jobs[0]?.id);
  const isFinal = previous?.id === id && previous?.job?.endedAt;
  const job = isFinal ? previous.job : id && (await get(path(id)).catch(missing));
  return { jobs, id, job };
}

const path = (id) => `jobs/${encodeURIComponent(id)}`;

export function render({ jobs, id, job }) {
  if (!job) {
    const how = [
      "Each command shows here with its output as it runs. Try ",
      code("hitch run -- ls"),
      ".",
    ];
    return empty("No command has run yet", how);
  }
  return split("Jobs", jobs.map(entry), id, job.missing ?? detail(job));
}

function state({ status, exitCode }) {
  const words = { ok: "Done", timeout: "Timed out", failed: exitCode && `Exit ${exitCode}` };
  return badge(words[status] || capital(status), TONES[status]);
}

const took = (job) =>
  job.status !== "lost" && duration((job.endedAt ?? Date.now()) - job.startedAt);

function entry(job) {
  const facts = [job.workspaceName, time(job.startedAt), took(job)];
  return { id: job.id, title: code(job.command), state: state(job), facts };
}

function detail(job) {
  const stop = act(async () => {
    await post(`${path(job.id)}/stop`);
    return "The job was told to stop.";
  });
  const place = job.cwd === "." ? job.workspaceName : `${job.workspaceName}/${job.cwd}`;
  const change = h(
    "a",
    { href: link("changes", { id: job.changeId }) },
    `${count(job.changedFiles, "file")} changed`,
  );
  const origin = job.reportedBy && `reported by ${job.reportedBy}, not seen by hitch`;
  const silence = job.endedAt ? "It printed nothing." : "Nothing is printed yet.";
  return [
    heading(
      code(job.command),
      meta(state(job), place, took(job), job.changeId && change, origin, code(job.id)),
      !job.endedAt && job.status !== "lost" && button("Stop", stop, "danger"),
    ),
    job.problem && h("p.banner.bad", null, job.problem),
    job.earlierBytes > 0 &&
      h("p.more", null, `${count(job.earlierBytes, "earlier byte")} not shown`),
    h(
      "div.output",
      { tabindex: 0, role: "region", "aria-label": "Output" },
      h("pre", { class: !job.output && "quiet" }, multiline(job.output || silence)),
    ),
  ];
}
