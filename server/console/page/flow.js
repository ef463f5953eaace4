// The main view: totals, then a lane for each topic, then the tables.
import { h } from './dom.js';
import { count, number, projectOf, rate } from './format.js';
import { laneView, lanesOf, tableCard } from './lanes.js';
import { link, route } from './route.js';
import { currentRate, recent, redraw } from './store.js';
import { hint, sparkline } from './widgets.js';

/** @import { Status } from './api.js' */
/** @import { Lane } from './lanes.js' */

const STEP = 60;
const choice = { text: '', busyOnly: false, most: STEP };

/** @param {Partial<typeof choice>} change */
function choose(change) {
  Object.assign(choice, { most: STEP }, change);
  redraw();
}

/** @param {string} name */
function matches(name) {
  return name.toLowerCase().includes(choice.text.trim().toLowerCase());
}

/** @param {Status} status */
function totals({ subscriptions }) {
  /** @param {'backlog' | 'deadLettered'} figure */
  const sum = (figure) => subscriptions.reduce((total, each) => total + number(each[figure]), 0);
  /** @type {(kind: string, label: string, value: string, trend: number[]) => Element} */
  const tile = (kind, label, value, trend) =>
    h(`div.tile.${kind}`, {}, h('dt', {}, label), h('dd', {}, value, sparkline(trend)));
  return h(
    'dl.totals',
    {},
    tile('topic', 'Published', rate(currentRate('published')), recent('published')),
    tile('subscription', 'Acknowledged', rate(currentRate('acked')), recent('acked')),
    tile('subscription', 'Backlog', count(sum('backlog')), recent('backlog')),
    tile('dead', 'Dead letters', count(sum('deadLettered')), recent('deadLettered')),
    tile('table', 'Rows added', rate(currentRate('rows')), recent('rows')),
  );
}

/**
 * The lane with only the subscriptions that were asked for; none if nothing in it was.
 * @param {Lane} lane
 * @returns {Lane[]}
 */
function narrowed(lane) {
  const published = recent('published', lane.name).some(Boolean);
  const subscriptions = lane.subscriptions.filter(
    ({ settings, backlog }) =>
      [lane.name, settings.name, settings.bigqueryConfig?.table ?? ''].some(matches) &&
      (!choice.busyOnly || published || backlog),
  );
  const wanted =
    subscriptions.length > 0 || (matches(lane.name) && (!choice.busyOnly || published));
  return wanted ? [{ ...lane, subscriptions }] : [];
}

/** The first lanes, up to the chosen number of rows. @param {Lane[]} lanes */
function firstRows(lanes) {
  let room = choice.most;
  return lanes.flatMap((lane) => {
    const fitting = room > 0 ? [{ ...lane, subscriptions: lane.subscriptions.slice(0, room) }] : [];
    room -= Math.max(1, lane.subscriptions.length);
    return fitting;
  });
}

/** @param {number} hidden */
function showMore(hidden) {
  const onclick = () => choose({ most: choice.most + STEP });
  return hidden > 0 && h('button.more', { onclick }, `Show more (${count(hidden)} not shown)`);
}

/** @param {Status} status */
function toolbar({ topics, subscriptions, tables }) {
  /** @typedef {{target: HTMLInputElement}} Change */
  return h(
    'div.toolbar',
    {},
    h('input', {
      type: 'search',
      id: 'filter',
      value: choice.text,
      placeholder: 'Filter by name   /',
      'aria-label': 'Filter by name',
      oninput: (/** @type {Change} */ event) => choose({ text: event.target.value }),
    }),
    h(
      'label.check',
      { title: 'With a backlog, or with traffic in the last minute' },
      h('input', {
        type: 'checkbox',
        checked: choice.busyOnly,
        onchange: (/** @type {Change} */ event) => choose({ busyOnly: event.target.checked }),
      }),
      'Only busy',
    ),
    hint(
      Object.entries({ topic: topics, subscription: subscriptions, table: tables })
        .map(([noun, { length }]) => `${count(length)} ${noun}${length === 1 ? '' : 's'}`)
        .join(' · '),
    ),
  );
}

function welcome() {
  // It goes into a command, and comes from the page's address.
  const project = /^[\w.:-]+$/.test(route().project) ? route().project : 'demo';
  const base = `${location.origin}/v1/projects/${project}`;
  const topic = `projects/${project}/topics/orders`;
  return h(
    'div.welcome',
    {},
    h('img', { src: '/console/icon.svg', alt: '' }),
    h('h2', {}, 'Nothing here yet'),
    hint(
      'Topics, subscriptions and tables appear as soon as they are created. Point your code here:',
    ),
    h(
      'pre',
      {},
      `export PUBSUB_EMULATOR_HOST=${location.host}\nexport BIGQUERY_EMULATOR_HOST=${location.origin}`,
    ),
    hint('Or make a topic and a subscription by hand:'),
    h(
      'pre',
      {},
      `curl -X PUT ${base}/topics/orders\ncurl -X PUT ${base}/subscriptions/billing \\\n  -d '{"topic": "${topic}"}'`,
    ),
    h(
      'p.hint',
      {},
      'Tables can also be made with SQL, in the ',
      h('a', { href: link({ view: 'query' }) }, 'query box'),
      '.',
    ),
  );
}

/** @param {Status} status */
export function flowView(status) {
  const everyLane = lanesOf(status);
  if (everyLane.length + status.tables.length === 0) return welcome();

  const context = {
    now: status.now,
    tables: new Map(status.tables.map((table) => [table.name, table])),
    manyProjects:
      new Set([...status.topics, ...status.tables].map(({ name }) => projectOf(name))).size > 1,
  };
  const lanes = everyLane.flatMap(narrowed);
  const rows = lanes.reduce((sum, lane) => sum + Math.max(1, lane.subscriptions.length), 0);
  const tables = status.tables.filter(
    ({ name, bufferRows }) =>
      matches(name.replace('/tables/', '.')) &&
      (!choice.busyOnly || bufferRows || recent('rows', name).some(Boolean)),
  );
  return h(
    'div.flow',
    {},
    totals(status),
    toolbar(status),
    rows + tables.length === 0 && hint('Nothing matches.'),
    rows > 0 &&
      h(
        'div.lanes',
        {},
        h(
          'div.legend',
          {},
          ['Topics', 'Subscriptions', 'Destinations'].map((text) => h('h2', {}, text)),
        ),
        h(
          'ul',
          {},
          firstRows(lanes).map((lane) => laneView(lane, context)),
        ),
        showMore(rows - choice.most),
      ),
    tables.length > 0 &&
      h(
        'div.tables',
        {},
        h('h2', {}, 'Tables'),
        h(
          'ul',
          {},
          tables.slice(0, choice.most).map(({ name }) => h('li', {}, tableCard(name, context))),
        ),
        showMore(tables.length - choice.most),
      ),
  );
}
