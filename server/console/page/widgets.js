// Small parts that several views share.
import { h } from './dom.js';
import { SAMPLES, store } from './store.js';

/** @import { Settings } from './api.js' */
/** @import { Child } from './dom.js' */

const ICONS = {
  topic: 'M2.5 8h4m0 0c3 0 3-4.5 7-4.5M6.5 8h7m-7 0c3 0 3 4.5 7 4.5',
  subscription: 'M2.5 9.5v3h11v-3h-3l-1 1.5h-3l-1-1.5zM8 2.5v5m-2-2 2 2 2-2',
  table: 'M2.5 3.5h11v9h-11zM2.5 6.5h11M2.5 9.5h11M6.5 3.5v9',
  endpoint: 'M7 3.5H3v9.5h9.5V9M9.5 2.5h4v4m0-4L7.5 8.5',
  dead: 'M8 2.5 14 13H2zM8 6.5v3m0 1.7v.1',
  close: 'm4 4 8 8m0-8-8 8',
  theme: 'M8 2.5a5.5 5.5 0 1 0 5.5 5.5A4 4 0 0 1 8 2.5',
};

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return h(
    'svg.icon',
    { viewBox: '0 0 16 16', 'aria-hidden': 'true' },
    h('path', { d: ICONS[name] }),
  );
}

/** @param {number[]} values */
export function sparkline(values) {
  const top = Math.max(...values);
  const width = Math.min(SAMPLES, Math.max(values.length, 15)) - 1;
  const first = width + 1 - values.length;
  const line = values
    .map((value, i) => `${first + i} ${(19 - (value / top) * 17).toFixed(1)}`)
    .join('L');
  return h(
    'svg.spark',
    { viewBox: `0 0 ${width} 20`, preserveAspectRatio: 'none', 'aria-hidden': 'true' },
    top > 0 && [
      h('path.area', { d: `M${first} 20L${line}V20z` }),
      h('path.line', { d: `M${line}` }),
    ],
  );
}

/** @param {number} share From 0 to 1. */
export function bar(share) {
  /** @type {(kind: string, width: number) => Element} */
  const part = (kind, width) =>
    h(`rect.${kind}`, { width: `${100 * (width || 0)}%`, height: '100%', rx: 3 });
  return h('svg.bar', { 'aria-hidden': 'true' }, part('track', 1), part('share', share));
}

/** @param {Record<string, string>} valueByLabel */
export function figures(valueByLabel) {
  const entries = Object.entries(valueByLabel);
  return h(
    'dl.figures',
    {},
    entries.map(([label, value]) => h('div', {}, h('dt', {}, label), h('dd', {}, value))),
  );
}

/**
 * @param {string} label
 * @param {Element} control
 */
export function field(label, control) {
  return h('label.field', {}, h('span', {}, label), control);
}

/**
 * @param {string} title
 * @param {Child} tools
 * @param {...Child} children
 */
export function section(title, tools, ...children) {
  return h('section', {}, h('div.heading', {}, h('h3', {}, title), tools), ...children);
}

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function grid(headings, rows) {
  const head = h(
    'tr',
    {},
    headings.map((text) => h('th', { scope: 'col' }, text)),
  );
  const body = rows.map((cells) =>
    h(
      'tr',
      {},
      cells.map((cell) => h('td', {}, cell)),
    ),
  );
  return h('div.grid', {}, h('table', {}, h('thead', {}, head), h('tbody', {}, body)));
}

/** @param {string | undefined} text */
export function problem(text) {
  return text && h('p.problem', { role: 'alert' }, text);
}

/** The failure of the last action at `place`. @param {string} place */
export function errorAt(place) {
  return problem(store.errors.get(place));
}

/** @param {Child} text */
export function hint(text) {
  return h('p.hint', {}, text);
}

/** What sets a subscription apart, in a word each. @param {Settings} settings */
export function traits(settings) {
  return [
    settings.detached && 'detached',
    settings.filter && 'filter',
    settings.messageTransforms && 'transform',
    settings.enableMessageOrdering && 'ordered',
    settings.enableExactlyOnceDelivery && 'exactly once',
  ].flatMap((trait) => (trait ? [h('span.chip', {}, trait)] : []));
}
