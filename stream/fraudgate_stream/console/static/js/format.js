// How figures are written.

const NONE = "–";
const number = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? NONE : format(value));
};
const date = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, options);
  return (value) => (value == null ? NONE : format(new Date(value)));
};

export const count = number({ maximumFractionDigits: 0 });
export const amount = number({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const precise = number({ maximumFractionDigits: 4 });
export const compact = number({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = number({ style: "percent", maximumSignificantDigits: 3 });
export const signed = number({
  signDisplay: "exceptZero",
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
});
export const rough = (value) => (Math.abs(value) < 10 ? compact(value) : count(value));
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function milliseconds(value) {
  if (value == null) return NONE;
  return value < 1000 ? `${compact(Number(value.toFixed(1)))} ms` : `${compact(value / 1000)} s`;
}

/** A score or threshold, with enough digits to tell it from 0 and from 1. */
export function score(value) {
  if (value == null) return "never";
  const gap = Math.min(value, 1 - value);
  return value.toFixed(gap > 0 ? Math.min(9, Math.max(3, 1 - Math.floor(Math.log10(gap)))) : 3);
}

const DAY = { month: "short", day: "numeric" };
export const day = date({ ...DAY, timeZone: "UTC" });
export const clock = date({ timeStyle: "medium", hourCycle: "h23" });
export const moment = date({ ...DAY, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
export const exactly = date({ dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

export const logit = (p) => Math.max(-16, Math.min(16, Math.log(p / (1 - p))));
export const expit = (x) => 1 / (1 + Math.exp(-x));
