// Keeps loadgen's panel in step with the server, and sends what its controls ask for.

import * as draw from "./figures.js";
import { counted, duration, el } from "./words.js";

const POLL_MS = 1000;
const panel = document.getElementById("loadgen");
const part = (name) => panel.querySelector(`#lg-${name}`);
const form = part("form");
const fields = form.elements;
const drawn = new Map();

let state = null;
let plan = null; // what the chosen profile would run, or its error
let refusal = ""; // the server's answer to the last control used
let polls = 0;

const busy = () => !["ready", "ended"].includes(state.phase);

async function ask(path, values) {
  const options = values ? { method: "POST", body: new URLSearchParams(values) } : {};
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
  refusal = await ask(path, values).then(() => "", (error) => error.message);
  drawn.delete("faults"); // a refused switch must spring back
  await refresh();
}

/** Redraws only what has changed, so that focus, selections and clicks survive a poll. */
function fill(name, source, children) {
  const node = part(name);
  const key = JSON.stringify(source);
  node.hidden = !source;
  if (!source || drawn.get(name) === key) return;
  const focused = node.contains(document.activeElement) && document.activeElement.id;
  drawn.set(name, key);
  node.replaceChildren(...children().filter(Boolean));
  if (focused) document.getElementById(focused)?.focus();
}

async function refresh() {
  const poll = ++polls;
  let fresh;
  try {
    fresh = await ask("loadgen/state");
  } catch (error) {
    panel.classList.add("stale");
    fill("error", error.message, () => [error.message]);
    return;
  }
  if (poll !== polls) return;
  // Locust's page has no way to clear its charts, or to hear of a start that it did not make.
  if (fresh.charted !== Number(panel.dataset.charted)) return location.reload();
  const before = state;
  state = fresh;
  listProfiles();
  if (!before) prefill();
  if (!busy() && (!before || before.phase !== state.phase)) await choose();
  render();
}

function listProfiles() {
  const select = fields.loadgen_profile;
  const chosen = select.value || state.run?.file || state.given;
  if ([...select.options].map((option) => option.value).join("/") === state.profiles.join("/")) return;
  select.replaceChildren(...state.profiles.map((file) => new Option(file, file, false, file === chosen)));
}

function prefill() {
  const load = state.run ? (state.run.by_hand ?? {}) : state.asked;
  for (const [name, value] of Object.entries(load)) if (value) fields[name].value = value;
  if (load.loadgen_rate || load.user_count) fields.mode.value = load.user_count ? "users" : "rate";
}

async function choose() {
  const file = fields.loadgen_profile.value;
  const answer = await ask(`loadgen/profile?${new URLSearchParams({ file })}`)
    .catch((error) => ({ error: error.message }));
  if (file === fields.loadgen_profile.value) plan = answer;
}

function render() {
  const { phase, run, history } = state;
  const going = busy();
  const ended = !going && run?.settled;
  const error = refusal || (!going && (plan?.error || (run?.error && `The last run: ${run.error}`)));
  panel.classList.remove("stale");
  panel.dataset.phase = going ? "busy" : phase;
  fill("error", error, () => [error]);
  fill("storm", going && run.live?.storms.length && run.live.amplification, () => draw.storm(run.live));
  fill("verdict", ended && history.at(-1), () => draw.verdict(run, history.at(-1)));
  fill("status", going && state, () => draw.status(state));
  fill("figures", (going ? run.live : ended) && run, () => draw.figures(run));
  fill("faults", going && [phase, run.faults], faults);
  fill("history", !going && history.length && history, () => draw.history(history));
  document.title = part("storm").hidden ? "loadgen · Locust" : "Retry storm · loadgen";
  renderForm();
  panel.hidden = false;
}

function renderForm() {
  const going = busy();
  if (state.phase === "running" && fields.mode.value === "stages") {
    fields.mode.value = state.run.planned?.includes("user") ? "users" : "rate";
    form.dataset.was = "stages";
  } else if (!going && form.dataset.was) {
    if (!state.run.by_hand) fields.mode.value = form.dataset.was;
    delete form.dataset.was;
  }
  const mode = fields.mode.value;
  for (const label of form.querySelectorAll("label")) {
    const otherMode = label.dataset.mode && !label.dataset.mode.includes(mode);
    label.hidden = Boolean(otherMode) || (going && label.classList.contains("idle"));
    label.control.disabled = label.hidden;
  }
  part("form-title").textContent = going ? "Change the load" : "New run";
  part("submit").textContent = going ? "Apply" : "Start";
  part("submit").disabled = going && state.phase !== "running";
  part("stop").hidden = !going;
  part("stop").textContent = state.phase === "stopping" ? "Stop now" : "Stop";
  fill("plan", [going, state.run?.by_hand, plan, ...new FormData(form).values()], () => planned(mode));
}

/** Says in a sentence which load the button will send. */
function planned(mode) {
  if (busy()) {
    const takeover = state.run.by_hand ? "" : " The first one ends the profile's stages.";
    return [el("p.note", {}, `Each change of load or faults is recorded as a new stage.${takeover}`)];
  }
  if (!plan || plan.error) return [];
  const target = el("b", {}, plan.target);
  if (mode === "stages") return stages(target);
  const load = mode === "rate"
    ? `${counted(Number(fields.loadgen_rate.value), "task")} a second`
    : counted(Number(fields.user_count.value), "user");
  const pace = mode === "rate" ? "however it fares" : "each starting a task when their last ends";
  const time = fields.run_time.value.trim().replace(/^\d+$/, "$&s");
  return [el("p", {}, "Start sends ", el("b", {}, load), " to ", target,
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

form.onsubmit = (event) => {
  event.preventDefault();
  send("swarm", [...new FormData(form)].filter(([name]) => name !== "mode"));
};
form.oninput = async (event) => {
  refusal = "";
  if (event.target === fields.loadgen_profile) await choose();
  render();
};
// Someone coming back from an editor may have changed the profile.
window.addEventListener("focus", () => state && !busy() && choose().then(render));
part("stop").onclick = () => send("stop", {});
new MutationObserver(fitIn).observe(document.getElementById("root"), { childList: true, subtree: true });
fitIn();
while (true) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
