// Numbers and times in the browser's language and zone.

const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];
const dateAndTime = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });

export const ZONE = dateAndTime.resolvedOptions().timeZone;

export const when = (time) => dateAndTime.format(new Date(time));

export const amount = (value) => value.toLocaleString([], { maximumFractionDigits: 3 });

export const percent = (share) => share.toLocaleString([], { style: "percent", maximumSignificantDigits: 2 });

export const counted = (count, one, many = `${one}s`) => `${amount(count)} ${count === 1 ? one : many}`;

/** In the two largest units, such as "2 min 5 s". */
export function duration(seconds) {
  const symbols = { day: "d", hour: "h", minute: "min", second: "s" };
  const whole = Math.round(seconds);
  const parts = UNITS.map(([unit, size], n) => [
    Math.floor((whole % (UNITS[n - 1]?.[1] ?? Infinity)) / size),
    symbols[unit],
  ]);
  const first = parts.findIndex(([count]) => count);
  if (first < 0) return "0 s";
  return parts
    .slice(first, first + 2)
    .filter(([count]) => count)
    .map((part) => part.join("\u00a0"))
    .join(" ");
}

export const distance = (metres) =>
  metres < 1000 ? `${Math.round(metres)}\u00a0m` : `${amount(Math.round(metres / 100) / 10)}\u00a0km`;

/** A datetime-local field has no zone, and the service would read it as UTC. */
export const instant = (local) => (local ? new Date(local).toISOString() : null);

/** For a file's name. */
export const stamp = (time) => new Date(time).toISOString().replace(/[-:]|\.\d+/g, "");
