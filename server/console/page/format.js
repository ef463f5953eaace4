// Numbers, times, names and payloads as people read them.

const EXACT = new Intl.NumberFormat('en');
const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {string | number | undefined} value */
export function number(value) {
  return Number(value ?? 0);
}

/** @param {string | number | undefined} value */
export function count(value) {
  return (number(value) < 100_000 ? EXACT : COMPACT).format(number(value));
}

/** @param {string | number | undefined} value */
export function exact(value) {
  return EXACT.format(number(value));
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return `${perSecond < 10 ? Number(perSecond.toFixed(1)) : count(Math.round(perSecond))}/s`;
}

/**
 * The time from one timestamp to another, in its largest unit.
 * @param {string} from
 * @param {string} to
 */
export function span(from, to) {
  const seconds = Math.max(0, Math.round((Date.parse(to) - Date.parse(from)) / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 2 * 86400
    ? `${Math.floor(seconds / 3600)} h`
    : `${Math.floor(seconds / 86400)} d`;
}

/** In UTC. @param {string} timestamp */
export function dateAndTime(timestamp) {
  return timestamp.slice(0, 19).replace('T', ' ');
}

/** @param {string} name */
export function projectOf(name) {
  return name.split('/')[1] ?? '';
}

/** The id of a topic or subscription, or dataset.table. @param {string} name */
export function shortName(name) {
  const [, , , id, , table] = name.split('/');
  return table ? `${id}.${table}` : (id ?? name);
}

/** The full name of a subscription's table, whose project may have dots. @param {string} id */
export function tableName(id) {
  return id.replace(/^(.+)[.:]([^.:]+)\.([^.:]+)$/, 'projects/$1/datasets/$2/tables/$3');
}

/** HELD_BEHIND_KEY as "held behind key". @param {string} constant */
export function words(constant) {
  return constant.toLowerCase().replaceAll('_', ' ');
}

/**
 * The start of a message's data: as text if it is UTF-8, otherwise in hexadecimal.
 * @param {string | undefined} base64
 * @param {number} most Bytes.
 */
export function excerpt(base64 = '', most) {
  const padding = base64.slice(-2).split('=').length - 1;
  const size = (base64.length / 4) * 3 - padding;
  const start = atob(base64.slice(0, Math.ceil(most / 3) * 4));
  const bytes = Uint8Array.from(start, (letter) => letter.charCodeAt(0));
  const cut = bytes.length < size;
  const end = cut ? '…' : '';
  try {
    const decoder = new TextDecoder('utf-8', { fatal: true });
    return { size, binary: false, text: decoder.decode(bytes, { stream: cut }) + end };
  } catch {
    const hex = Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0'));
    return { size, binary: true, text: hex.join(' ') + end };
  }
}

/** @param {string} text */
export function toBase64(text) {
  return btoa(
    Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(''),
  );
}
