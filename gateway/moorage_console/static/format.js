// Times and amounts as the reader writes them.

/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
/** @type {Intl.DateTimeFormatOptions} */
const DAY = { month: "short", day: "numeric" };

export const TIMES = {
  second: new Intl.DateTimeFormat(undefined, CLOCK),
  minute: new Intl.DateTimeFormat(undefined, { ...CLOCK, second: undefined }),
  moment: new Intl.DateTimeFormat(undefined, { ...DAY, ...CLOCK }),
  day: new Intl.DateTimeFormat(undefined, DAY),
  utcDay: new Intl.DateTimeFormat(undefined, { ...DAY, timeZone: "UTC" }),
};

const NUMBER = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3, roundingPriority: "auto" });
const DOLLARS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", trailingZeroDisplay: "stripIfInteger" });
const SIZES = ["B", "KB", "MB", "GB", "TB"];

/**
 * @param {number} bytes
 * @returns {number} The power of 1024 that suits it.
 */
export function sizeRank(bytes) {
  return Math.min(SIZES.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
}

/**
 * @param {number} value
 * @param {string} unit As in charts.py.
 * @returns {string}
 */
export function amount(value, unit) {
  if (unit === "bytes") return value ? `${NUMBER.format(value / 1024 ** sizeRank(value))} ${SIZES[sizeRank(value)]}` : "0";
  if (unit === "dollars") return value && value < 0.1 ? `$${NUMBER.format(value)}` : DOLLARS.format(value);
  return NUMBER.format(value) + ({ percent: "%", ms: " ms" }[unit] ?? "");
}

/**
 * The server does not know the reader's time zone.
 * @param {ParentNode} root
 * @returns {void}
 */
export function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = TIMES.moment.format(new Date(time.dateTime));
    if (time.dataset.style) time.textContent = time.title;
  }
}
