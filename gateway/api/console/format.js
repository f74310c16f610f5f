// Numbers with their units, and local times with their zone.

const clockFields = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const zoned = { ...clockFields, second: "2-digit", timeZoneName: "short" };
const TIME = new Intl.DateTimeFormat(undefined, zoned);
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, {
  ...zoned,
  day: "numeric",
  month: "short",
  year: "numeric",
});

const toDate = (when) => new Date(typeof when === "number" ? when * 1000 : when);

/** Takes RFC 3339 text or epoch seconds. Today's times go without their date. */
export function time(when) {
  const date = toDate(when);
  return (date.toDateString() === new Date().toDateString() ? TIME : DATE_AND_TIME).format(date);
}

export const secondsBetween = (earlier, later) => (toDate(later) - toDate(earlier)) / 1000;

export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  const [large, small, largeUnit, smallUnit] =
    whole < 3600 ? [60, 1, "min", "s"] : whole < 86400 ? [3600, 60, "h", "min"] : [86400, 3600, "d", "h"];
  const rest = Math.floor((whole % large) / small);
  return `${Math.floor(whole / large)} ${largeUnit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

/** Groups of three are set off by a space: a comma or a point there means something else in half the world. */
export const count = (number) => String(Math.round(number)).replace(/\B(?=(\d{3})+$)/g, "\u202f");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const usd = (amount) => `$${amount.toFixed(amount > 0 && amount < 1 ? 4 : 2)}`;

/** In full, for what is to be written: nobody approves a rounded number. */
export function exact(value, unit) {
  if (value == null) return "–";
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return unit ? `${text}\u00a0${unit}` : text;
}

/** For what was measured. Only decimals are rounded, and never to fewer than two. */
export function reading(value, unit, digits = 6) {
  if (typeof value !== "number" || Number.isInteger(value)) return exact(value, unit);
  const whole = Math.floor(Math.log10(Math.abs(value))) + 1;
  return exact(Number(value.toPrecision(Math.max(digits, whole + 2))), unit);
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The gateway's messages may end without one. They may begin with a name, so their case is left alone. */
export const fullStop = (text) => (/[.!?…]$/.test(text) ? text : `${text}.`);

/** `maxStep` or `max_step` as "Max step". */
export const words = (name) => sentence(name.replace(/_|(?<=[a-z])(?=[A-Z])/g, " ").toLowerCase());
