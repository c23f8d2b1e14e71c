// Spells figures as the reports do, and builds elements. What was not measured is a dash.

export const NOTHING = "–";

/** Strings among `children` become text nodes, so nothing from a target is read as markup. */
export function el(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

/** Never rounds to 0% or 100% a share that is neither. */
export function percent(share) {
  if (share == null) return NOTHING;
  const gap = Math.min(share, 1 - share);
  const decimals = gap <= 0 || gap >= 0.001 ? 1 : Math.min(6, -Math.floor(Math.log10(gap)) - 2);
  return `${(share * 100).toFixed(Math.max(decimals, 1))}%`;
}

export function number(value) {
  if (value == null) return NOTHING;
  const digits = value >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

export function counted(count, noun) {
  const digits = count.toLocaleString("en", { maximumFractionDigits: 6 });
  return `${digits} ${noun}${count === 1 ? "" : "s"}`;
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${number(seconds * 1000)} ms`;
  if (seconds < 120) return `${number(seconds)} s`;
  return seconds < 7200 ? `${number(seconds / 60)} min` : `${number(seconds / 3600)} h`;
}

/** A percentile that falls among timed-out tasks is only known to be beyond the deadline. */
export function latency(ms, deadlineMs) {
  if (ms == null) return NOTHING;
  const beyond = deadlineMs != null && ms >= deadlineMs - 0.001;
  return beyond ? `> ${duration(deadlineMs / 1000)}` : duration(ms / 1000);
}

/** Spells a run time as its field takes it, such as "1h20m". */
export function timespan(seconds) {
  const parts = { h: Math.floor(seconds / 3600), m: Math.floor(seconds / 60) % 60, s: seconds % 60 };
  return Object.entries(parts).map(([unit, count]) => (count ? count + unit : "")).join("");
}

/** A ramp's rate is cut to three digits, and one that somebody chose is kept whole. */
export function rateNow({ rate, ramp_to }) {
  return Number(rate.toPrecision(ramp_to == null ? 6 : 3));
}

/** Spells what is being sent, such as "4 users, ramping to 10". */
export function load(inForce) {
  const { rate, users, ramp_to } = inForce;
  if (rate == null && users == null) return "none";
  const level = rate == null ? counted(users, "user") : `${counted(rateNow(inForce), "task")} a second`;
  return ramp_to == null ? level : `${level}, ramping to ${number(ramp_to)}`;
}

export function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}
