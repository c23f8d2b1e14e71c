// Draws a run: live while it goes, and from its report once it has ended.

import { NOTHING, clock, counted, duration, el, latency, load, number, percent } from "./words.js";

const OUTCOMES = ["succeeded", "wrong", "errored", "timed_out", "looped", "dropped", "interrupted"];
const PERCENTILES = { p50: "p50", p90: "p90", p95: "p95", p99: "p99", p999: "p99.9", max: "max" };
const VERDICTS = { pass: "PASS", fail: "FAIL", inconclusive: "INCONCLUSIVE", none: "NO VERDICT" };
const SHOWN_REASONS = 3;
const QUIET_S = 3; // the figures themselves can be nearly this old
const LAGGING_MS = 50; // a hint only: the report judges lag against the stage's own latency

const card = (title, ...body) => el("div.card", {}, el("h2", {}, title), ...body);
const note = (...text) => el("p.note", {}, ...text);
const row = (name, ...values) =>
  el("tr", {}, el("th", {}, name), values.flat().map((value) => el("td", {}, value)));
const heads = (columns) => el("tr.note", {}, el("td", {}), columns.map(([n]) => el("td", {}, n)));
const times = (factor) => (factor == null ? NOTHING : `${factor.toFixed(2)}×`);
const faultWords = (run) => run.stage_faults.map((fault) => `${fault.dependency}: ${fault.words}`).join("; ");
const simulated = (run) => (run.settled ?? run.live)?.simulated && el("span.tag", {}, "simulated");

export function figures(run) {
  const { live, settled } = run;
  const columns = settled
    ? [["Load stages", settled]]
    : [["This stage", live.current], ["Load stages", live.load]];
  return [success(columns, live.claim), outcomes(columns), latencies(columns), surroundings(run)];
}

function success(columns, claim) {
  const [[name, tally]] = columns;
  const { rate, low, high } = tally.success;
  const of = `${name}, ${counted(tally.tasks.scheduled, "task")}`;
  return card(
    "Success rate",
    el("div.headline", {},
      el("div", {}, el("b", { id: "lg-success" }, percent(rate)),
        note(low == null ? "no task has been counted" : `95% interval ${percent(low)} to ${percent(high)}`),
        note(of)),
      el("div.claim", {}, el("b", {}, percent(claim)),
        note(claim == null ? "no benchmark claim" : "benchmark claim"))),
    ...columns.map(([label, each]) => gauge(label, each.success, claim)),
    el("div.axis.note", {}, el("span", {}, "0%"), el("span", {}, "50%"), el("span", {}, "100%")),
  );
}

function gauge(label, { rate, low, high }, claim) {
  const at = (share) => `left:${share * 100}%`;
  const spread = low == null ? "" : ` (${percent(low)} to ${percent(high)})`;
  return el("div.gauge", {},
    el("p.note", {}, el("span", {}, label), el("span", {}, percent(rate) + spread)),
    el("div.track", {},
      low != null && el("i.band", { style: `${at(low)};width:${(high - low) * 100}%` }),
      claim != null && el("i.mark", { style: at(claim), title: "benchmark claim" }),
      rate != null && el("i.point", { style: at(rate) })));
}

function outcomes(columns) {
  const rows = OUTCOMES.map((outcome) => {
    const counts = columns.map(([, tally]) => tally.tasks[outcome]);
    const name = el("span", {}, el(`i.dot.${outcome}`, {}), outcome.replace("_", " "));
    const line = row(name, counts.map(number));
    line.dataset.outcome = outcome;
    line.classList.toggle("note", !counts.some(Boolean));
    return line;
  });
  const failure = columns[0][1].commonest_failure;
  return card("Outcomes", el("table", {}, heads(columns), rows),
    failure && note(`Commonest: ${failure}`));
}

function latencies(columns) {
  const rows = Object.entries(PERCENTILES).map(([key, name]) =>
    row(name, columns.map(([, tally]) => latency(tally.latency_ms[key], tally.deadline_ms))));
  return card("Task latency", el("table", {}, heads(columns), rows),
    note("HDR percentiles, from the scheduled start"));
}

function surroundings({ live, settled, has_gateway }) {
  const amplification = settled
    ? Object.entries(settled.dependencies).map(([name, each]) => [name, each.amplification])
    : Object.entries(live.amplification);
  const rows = amplification.flatMap(([name, each]) => {
    if (!settled) return row(name, live.storms.includes(name) ? el("b.bad", {}, `storm · ${times(each)}`) : times(each));
    // The whole run's figure can be far below a storm's own.
    const peaks = settled.storms.filter((one) => one.dependency === name).map((one) => one.peak_amplification);
    const worst = peaks.length > 0 && row(`${name}, in a storm`, el("b.bad", {}, times(Math.max(...peaks))));
    return [row(name, times(each)), worst];
  });
  const lag = (ms) => {
    if (ms == null) return NOTHING;
    const text = ms < 1 ? "< 1 ms" : duration(ms / 1000);
    return !settled && ms > LAGGING_MS ? el("b.warn", {}, `lagging · ${text}`) : text;
  };
  // The live lag covers only the last seconds, so an ended run shows the report's.
  const [health, cost, rank] = settled ? [settled.health, settled.cost, "p99"] : [live, live, "p95"];
  const spent = cost.spent == null ? "not measured" : `${number(cost.spent)} ${cost.currency}`;
  return el("div.stack", {},
    card("Amplification", el("table", {}, rows.length ? rows : row("no calls seen", NOTHING)),
      note(settled ? "Attempts a call, of the whole run" : "Attempts a call, of the latest calls")),
    guards((settled ?? live).guards),
    card("Spend and health", el("table", {},
      row(cost.estimated_spend ? "spend (estimated)" : "spend", spent),
      row(`generator lag, ${rank}`, lag(health.generator_lag_ms)),
      row(`gateway lag, ${rank}`, has_gateway ? lag(health.gateway_lag_ms) : "no gateway"))));
}

/** What the agent offered to each guarded dependency, and how much of it was forwarded. */
function guards(byDependency) {
  const rows = Object.entries(byDependency ?? {}).map(([name, each]) => {
    const offered = each.offered ?? each.forwarded + each.refused + each.dropped + each.deduped;
    return row(name, number(offered), number(each.forwarded));
  });
  return rows.length > 0 && card("Guards", el("table", {}, heads([["Offered"], ["Forwarded"]]), rows),
    note("Attempts, of the whole run"));
}

export function storm({ storms, amplification }) {
  return storms.map((name) => el("p", {}, el("b", {}, `Retry storm on ${name}`),
    `Amplification is ${amplification[name]?.toFixed(1) ?? NOTHING} attempts a call: retries are multiplying its load.`));
}

export function alarm(run, going) {
  const { title, text, reason } = run.live.recent.alarm;
  const faults = faultWords(run);
  return [
    el("p", {}, el("b", {}, going ? title : `At the end of the run: ${title.toLowerCase()}`), text),
    reason && el("p.why", {}, `Reason: ${reason}`),
    faults && el("p.why", {}, `Faults injected by this run: ${faults}`),
  ];
}

/** One square for each of the latest tasks, the newest on the right. */
export function recent({ recent: { outcomes, last_ended_s, alarm }, elapsed_s }) {
  const title = el("h2", {}, "Recent tasks");
  if (!outcomes.length) return [title, note("No task has ended yet.")];
  const succeeded = outcomes.filter((outcome) => outcome === "succeeded").length;
  const squares = outcomes.map((outcome) =>
    el(`i.${outcome}`, { title: outcome.replace("_", " ") }, outcome !== "succeeded" && "×"));
  const quiet = Math.floor(elapsed_s - last_ended_s);
  return [
    title,
    el(alarm?.kind === "hanging" ? "span.squares.old" : "span.squares", { "aria-hidden": true }, squares),
    el(succeeded * 2 < outcomes.length ? "b.bad" : "b", {}, `${succeeded} of the last ${outcomes.length} succeeded`),
    quiet >= QUIET_S && el("span.note", {}, `The last one ended ${duration(quiet)} ago.`),
  ];
}

export function status({ phase, run, missing_workers }) {
  const { live } = run;
  const waiting = missing_workers ? `Waiting for ${counted(missing_workers, "more worker")}` : "Starting";
  const doing = { starting: waiting, running: "Running", stopping: "Finishing" }[phase];
  const fact = (name, value) => value && el("span.fact", {}, el("span.note", {}, name), el("b", {}, value));
  const limit = run.limit_s ? ` of ${clock(run.limit_s)}` : run.by_hand ? ", until Stop" : "";
  const troubled = live && (live.recent.alarm || live.storms.length);
  return [
    el(`b.phase.${troubled ? "troubled" : phase}`, {}, doing),
    simulated(run),
    Object.keys(live?.guards ?? {}).length > 0 && el("span.tag", {}, "with guards"),
    fact("Profile", run.file),
    fact("Stage", live?.stage),
    live?.stage_done != null && el("progress", { value: live.stage_done }),
    fact("Load", live && load(live.in_force)),
    fact("Elapsed", live && clock(live.elapsed_s) + limit),
    fact("In flight", live && number(live.in_flight)),
    fact("Faults", faultWords(run)),
  ];
}

const badge = (verdict) => el(`b.badge.${verdict}`, {}, VERDICTS[verdict]);
const link = (kind, href, text) => href && el(kind, { href, target: "_blank" }, text);

export function verdict(run, { folder, report }) {
  const { reasons, advice, guards_note } = run.settled;
  const [first, ...others] = reasons.slice(0, SHOWN_REASONS);
  const more = reasons.length - SHOWN_REASONS;
  return [
    badge(run.settled.verdict),
    el("div", {}, el("p.reason", {}, first), guards_note && el("p", {}, el("b", {}, guards_note)),
      others.map((text) => el("p", {}, text)),
      more > 0 && note(`The report has ${counted(more, "more reason")}.`),
      advice?.length > 0 && [el("h2", {}, "What to do next"), el("ol", {}, advice.map((text) => el("li", {}, text)))],
      note(simulated(run), `${run.file} · ${folder}`)),
    link("a.button", report, "Open the report"),
  ];
}

export function history(runs) {
  const rows = runs.toReversed().map((run) =>
    el("tr", {}, el("th", { title: run.folder }, `${run.folder.split("/").pop()} · ${run.file}`),
      el("td", {}, badge(run.verdict), run.guarded && " with guards"), el("td", {}, link("a", run.report, "report"))));
  return [el("h2", {}, "Runs"), el("table", {}, rows)];
}
