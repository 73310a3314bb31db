// Numbers, times and values as text.

export const count = (number) => number.toLocaleString("en-US");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const tokensIn = (usage) => usage.input + usage.cache_read + usage.cache_write;
export const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const facts = (...parts) => parts.filter(Boolean).join(" · ");
export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export function money(cost) {
  if (cost === null) return "unknown";
  const digits = cost > 0 && cost < 1 ? 4 : 2;
  return `$${cost.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function seconds(time) {
  if (time === null) return "–";
  return time < 1 ? `${Math.round(time * 1000)} ms` : `${time.toFixed(1)} s`;
}

// Making a format costs far more than using one, and a list shows many times.
const CLOCK = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

export function when(time) {
  const date = new Date(time * 1000);
  return (date.toDateString() === new Date().toDateString() ? CLOCK : DAY).format(date);
}

/** What is approved must read as it will run, so invisible and direction-changing characters are spelt out. */
export const visible = (text) =>
  text.replace(/(?!\r\n|[\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
