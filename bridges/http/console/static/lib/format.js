// Numbers and times, as they are shown.

export const NONE = "–";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const compact = (number) => COMPACT.format(number);
export const whole = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (code) => code.replaceAll("_", " ");
export const shortId = (id) => id.slice(0, 8);

export function money(usd) {
  if (usd == null) return NONE;
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const digits = usd === 0 || usd >= 1 ? 2 : usd >= 0.01 ? 3 : 4;
  return `$${usd.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function duration(secs) {
  if (secs == null) return NONE;
  if (secs < 0.9995) return `${Math.max(0, Math.round(secs * 1000))} ms`;
  if (secs < 59.5) return `${secs.toFixed(secs < 9.95 ? 1 : 0)} s`;
  const all = Math.round(secs);
  const [big, unit, small, next] =
    all < 3600 ? [60, "m", 1, "s"] : all < 86400 ? [3600, "h", 60, "m"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((all % big) / small);
  return `${Math.floor(all / big)}${unit}${rest ? ` ${rest}${next}` : ""}`;
}

export function relative(at, now = Date.now() / 1000) {
  const secs = Math.abs(now - at);
  if (secs < 5) return "just now";
  const [size, unit] = secs < 60 ? [1, "s"] : secs < 3600 ? [60, "m"] : secs < 172800 ? [3600, "h"] : [86400, "d"];
  const amount = `${Math.floor(secs / size)}${unit}`;
  return at < now ? `${amount} ago` : `in ${amount}`;
}

const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const moment = (at) => MOMENT.format(at * 1000);

export const bytes = (size) =>
  size < 1000 ? `${size} B` : size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
