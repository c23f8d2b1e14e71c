// Keeps loadgen's panel in step with the server, and sends what its controls ask for.

import * as draw from "./figures.js";
import { counted, duration, el, load, rateNow, timespan } from "./words.js";

const POLL_MS = 1000;
const SILENT_MS = 10_000; // a server that takes this long over its state has hung
const RECHECK_POLLS = 3; // a mistake may be mended in a file that the profile only names
const panel = document.getElementById("loadgen");
const part = (name) => panel.querySelector(`#lg-${name}`);
const form = part("form");
const fields = form.elements;
const drawn = new Map();

let state = null;
let plan = null; // what the chosen profile would run, or its error
let planned = ""; // the name and the stamp of the file that `plan` is of
let chosen = null; // the profile's name, which is kept while its file is missing
let edited = false; // the form holds a change of load that has not been sent
let sending = false;
let refusal = ""; // the server's answer to the last control used
let polls = 0;

const busy = ({ phase } = state) => !["ready", "ended"].includes(phase);

const post = (values) => ({ method: "POST", body: new URLSearchParams(values) });

async function ask(path, options = {}) {
  let response;
  try {
    response = await fetch(new URL(path, location.origin + location.pathname), options);
  } catch {
    throw new Error("loadgen does not answer, so nothing here is current. See its terminal.");
  }
  const text = await response.text();
  if (response.ok) return JSON.parse(text);
  throw new Error(response.status === 400 ? JSON.parse(text).message : text);
}

async function send(path, values) {
  const refused = await ask(path, post(values)).then(() => "", (error) => error.message);
  if (!refused && path === "swarm") edited = false;
  drawn.delete("faults"); // a refused switch must spring back
  refusal = "";
  await refresh();
  refusal = refused; // after the refresh, which drops one that is out of date
  if (refused && !panel.classList.contains("stale")) render();
}

/** Redraws only what has changed, so that focus, selections and clicks survive a poll. */
function fill(name, source, children) {
  const node = part(name);
  const key = JSON.stringify(source);
  node.hidden = !source;
  if (drawn.get(name) === key) return;
  const focused = node.contains(document.activeElement) && document.activeElement.id;
  drawn.set(name, key);
  node.replaceChildren(...(source ? children() : []).filter(Boolean));
  if (focused) document.getElementById(focused)?.focus();
}

async function refresh() {
  const poll = ++polls;
  let fresh;
  try {
    fresh = await ask("loadgen/state", { signal: AbortSignal.timeout(SILENT_MS) });
  } catch (error) {
    document.title = "No answer · loadgen";
    panel.classList.add("stale");
    fill("error", error.message, () => [error.message]);
    return;
  }
  if (poll !== polls) return;
  // Locust's page has no way to clear its charts, or to hear of a start that it did not make.
  if (fresh.charted !== Number(panel.dataset.charted)) return location.reload();
  const before = state;
  state = fresh;
  if (before?.phase !== state.phase) refusal = "";
  if (busy() || !before) chosen = state.run?.file ?? state.given ?? state.profiles[0];
  listProfiles();
  if (!before || busy(before) !== busy()) prefill();
  if (!busy() && (planned !== stamp() || (plan?.error && poll % RECHECK_POLLS === 0))) await choose();
  render();
}

const stamp = () => `${chosen}/${state.stamps[chosen]}`;

/** Never moves on to another profile by itself, as Start would then load another target. */
function listProfiles() {
  const select = fields.loadgen_profile;
  const files = state.profiles.includes(chosen) ? state.profiles : ["", ...state.profiles];
  if ([...select.options].map((option) => option.value).join("/") !== files.join("/")) {
    select.replaceChildren(...files.map((file) => new Option(file || "Choose a profile", file)));
    select.options[0].disabled = !files[0];
  }
  const value = files[0] ? chosen : "";
  if (select.value !== value) select.value = value;
}

/** Fills the form for a new run with what the last one was given. */
function prefill() {
  const { loadgen_rate, user_count, spawn_rate, run_time } = state.asked;
  if (loadgen_rate) fields.loadgen_rate.value = loadgen_rate;
  if (user_count) fields.user_count.value = user_count;
  fields.spawn_rate.value = spawn_rate ?? "";
  fields.run_time.value = run_time ? timespan(run_time) : "";
  if (state.run?.from_stages || !(loadgen_rate || user_count)) fields.mode.value = "stages";
  else fields.mode.value = user_count ? "users" : "rate";
  edited = false;
}

/** Keeps the form at the load that is in force, whichever tab or stage set it. */
function followLoad() {
  const { by_hand, live } = state.run;
  const now = live?.in_force ?? {};
  let { loadgen_rate: rate, user_count: users } = by_hand ?? {};
  if (!rate && !users) [rate, users] = [now.rate && rateNow(now), now.users];
  if (!rate && !users) {
    if (fields.mode.value === "stages") fields.mode.value = "rate";
    return;
  }
  fields.mode.value = users ? "users" : "rate";
  const field = users ? fields.user_count : fields.loadgen_rate;
  const aboutToType = now.ramp_to != null && document.activeElement === field;
  if (!aboutToType && Number(field.value) !== (users || rate)) field.value = users || rate;
  if (users) fields.spawn_rate.value = by_hand?.spawn_rate ?? "";
}

async function choose() {
  const asked = (planned = stamp());
  const answer = state.profiles.includes(chosen)
    ? await ask(`loadgen/profile?${new URLSearchParams({ file: chosen })}`).catch((error) => ({ error: error.message }))
    : { error: `${chosen} is no longer there. Choose another profile.` };
  if (asked !== planned) return;
  if (JSON.stringify(answer) !== JSON.stringify(plan)) refusal = "";
  plan = answer;
}

function render() {
  const { phase, run, history } = state;
  const going = busy();
  const ended = !going && run?.settled;
  const lastError = run?.error && run.file === chosen && `The last run: ${run.error}`;
  const error = refusal || (!going && (plan?.error || lastError));
  const alarm = run?.live?.recent.alarm;
  const stormy = going && run.live?.storms.length > 0;
  panel.classList.remove("stale");
  panel.dataset.phase = going ? "busy" : phase;
  fill("error", error, () => [error]);
  fill("alarm", alarm && [alarm, going, run.stage_faults], () => draw.alarm(run, going));
  fill("storm", stormy && [run.live.storms, run.live.amplification], () => draw.storm(run.live));
  fill("verdict", ended && history.at(-1), () => draw.verdict(run, history.at(-1)));
  fill("status", going && state, () => draw.status(state));
  fill("recent", going && run.live, () => draw.recent(run.live));
  fill("figures", (going ? run.live : ended) && run, () => draw.figures(run));
  fill("faults", going && [phase, run.faults], faults);
  fill("history", !going && history.length && history, () => draw.history(history));
  const trouble = going && (alarm?.title ?? (stormy && "Retry storm"));
  document.title = trouble ? `${trouble} · loadgen` : "loadgen · Locust";
  renderForm();
  panel.hidden = false;
}

function renderForm() {
  const going = busy();
  if (going && !edited) followLoad();
  const mode = fields.mode.value;
  for (const label of form.querySelectorAll("label")) {
    const otherMode = label.dataset.mode && !label.dataset.mode.includes(mode);
    label.hidden = Boolean(otherMode) || (going && label.classList.contains("idle"));
    label.control.disabled = label.hidden;
  }
  part("form-title").textContent = going ? "Change the load" : "New run";
  part("submit").textContent = going ? "Apply" : "Start";
  const finishing = state.phase === "stopping";
  part("submit").hidden = finishing;
  part("submit").disabled = going ? state.phase !== "running" : Boolean(plan?.error);
  part("stop").hidden = !going;
  part("stop").disabled = finishing;
  part("abort").hidden = !finishing;
  if (going) fill("plan", steering(), () => [el("p.note", {}, steering())]);
  else fill("plan", [plan, ...new FormData(form).values()], () => starting(mode));
}

/** Says what the controls will do to the run that is going. */
function steering() {
  const { by_hand, live } = state.run;
  if (state.phase === "stopping") return "No more tasks start. Stop now interrupts those in flight.";
  const unsent = edited && live ? `Not applied yet. The load now: ${load(live.in_force)}. ` : "";
  const takeover = by_hand ? "" : " The first one ends the profile's stages, and their timed faults.";
  return `${unsent}Each change of load or faults is recorded as a new stage.${takeover}`;
}

/** Says in a sentence which load Start will send. */
function starting(mode) {
  if (!plan || plan.error) return [];
  const target = el("b", {}, plan.target);
  if (mode === "stages") return stages(target);
  const level = mode === "rate"
    ? `${counted(Number(fields.loadgen_rate.value), "task")} a second`
    : counted(Number(fields.user_count.value), "user");
  const pace = mode === "rate" ? "however it fares" : "each starting a task when their last ends";
  const time = fields.run_time.value.trim().replace(/^\d+$/, "$&s");
  return [el("p", {}, "Start sends ", el("b", {}, level), " to ", target,
    `, ${pace}, ${time ? `for ${time}` : "until you stop"}. The profile's stages are not run.`)];
}

function stages(target) {
  if (!plan.stages.length) return [el("p", {}, "This profile has no stages. Choose Rate or Users.")];
  const cells = (tag, texts) => el("tr", {}, texts.map((text) => el(tag, {}, text)));
  const rows = plan.stages.map((stage) => {
    const ends = [stage.duration_s && duration(stage.duration_s), stage.tasks && counted(stage.tasks, "task")];
    const length = ends.filter(Boolean).join(" or ");
    return cells("td", [stage.name, stage.role, stage.load, length, stage.faults.join(", ") || "none"]);
  });
  return [
    el("p", {}, "Start runs these stages against ", target, ", then reports."),
    el("table", {}, cells("th.note", ["Stage", "Role", "Load", "Length", "Faults"]), rows),
  ];
}

function faults() {
  const groups = new Map();
  state.run.faults.forEach((fault, number) => {
    const box = el("input", { type: "checkbox", role: "switch", id: `lg-fault-${number}` });
    box.checked = fault.on;
    box.disabled = state.phase !== "running";
    box.setAttribute("aria-label", `${fault.dependency}: ${fault.words}`);
    box.onchange = () => send("loadgen/faults", { fault: number, on: box.checked });
    const switches = groups.get(fault.dependency) ?? [];
    groups.set(fault.dependency, [...switches, el("label.switch", {}, box, fault.words)]);
  });
  const lines = [...groups].map(([name, switches]) =>
    el("div.switches", {}, el("b", {}, name), el("div", {}, switches)));
  return [el("h2", {}, "Faults"), ...lines];
}

/** React owns the page, so the panel waits for it, and reads the theme off its text. */
function fitIn() {
  const main = document.querySelector("#root main");
  if (main && panel.parentNode !== main) main.prepend(panel);
  const dark = getComputedStyle(document.body).color.includes("255");
  panel.style.colorScheme = dark ? "dark" : "light";
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (sending) return;
  sending = true;
  try {
    await send("swarm", [...new FormData(form)].filter(([name]) => name !== "mode"));
  } finally {
    sending = false;
  }
};
form.oninput = async (event) => {
  refusal = "";
  edited = true;
  if (event.target === fields.loadgen_profile) {
    chosen = event.target.value;
    await choose();
  }
  render();
};
// By the second click of a double click, another button may lie under the pointer.
form.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.matches("button")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
// Someone coming back from an editor may have changed a file that the profile names.
window.addEventListener("focus", () => state && !busy() && choose().then(render));
// A browser polls seldom in a tab that is out of sight.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
part("stop").onclick = () => send("stop", {});
part("abort").onclick = () => send("stop", { now: true });
new MutationObserver(fitIn).observe(document.getElementById("root"), { childList: true, subtree: true });
fitIn();
while (true) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
