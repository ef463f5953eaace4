// One topic as a lane: the topic, its subscriptions, and where each of them sends messages.
import { h } from './dom.js';
import { count, number, projectOf, rate, shortName, span, tableName } from './format.js';
import { link, route } from './route.js';
import { currentRate, recent } from './store.js';
import { icon, sparkline, traits } from './widgets.js';

/** @import { Status, Subscription, Table, Topic } from './api.js' */
/** @import { Child } from './dom.js' */
/** @import { Icon } from './widgets.js' */

/** @typedef {{name: string, topic?: Topic, subscriptions: Subscription[]}} Lane */
/** @typedef {{to: number, flowing: boolean, dead?: boolean}} Edge `to` is a row. */
/** @typedef {{now: string, tables: Map<string, Table>, manyProjects: boolean}} Context */

// In pixels, as in flow.css.
const ROW = 66;
const GAP = 44;

/** Also gives a lane to a topic that is deleted or in another project. @param {Status} status */
export function lanesOf(status) {
  /** @type {Map<string, Lane>} */
  const lanes = new Map(
    status.topics.map((topic) => [topic.name, { name: topic.name, topic, subscriptions: [] }]),
  );
  for (const subscription of status.subscriptions) {
    const name = subscription.settings.topic;
    const lane = lanes.get(name) ?? { name, subscriptions: [] };
    lane.subscriptions.push(subscription);
    lanes.set(name, lane);
  }
  return [...lanes.values()];
}

/**
 * @param {Icon} kind
 * @param {{name?: string, title: string, tags?: Child, trend?: number[], troubled?: boolean}} about
 *   A card with a resource's name opens it.
 * @param {...Child} facts
 */
function card(kind, { name, title, tags, trend, troubled }, ...facts) {
  return h(
    `${name ? 'a' : 'div'}.card.${kind}`,
    {
      href: name && link({ open: name }),
      title: name ?? title,
      class: troubled && 'troubled',
      'aria-current': name === route().open && 'true',
    },
    h('span.title', {}, icon(kind), h('b', {}, title), h('span.tags', {}, tags)),
    h('span.facts', {}, ...facts, trend && sparkline(trend)),
  );
}

/**
 * @param {string} value
 * @param {string} label
 */
function fact(value, label) {
  return h('span', {}, h('strong', {}, value), ` ${label}`);
}

/**
 * @param {string} name
 * @param {Context} context
 */
function projectTag(name, context) {
  return context.manyProjects && h('span.chip', {}, projectOf(name));
}

/**
 * @param {string} name
 * @param {Context} context
 */
export function tableCard(name, context) {
  const table = context.tables.get(name);
  return card(
    'table',
    { name, title: shortName(name), tags: projectTag(name, context), trend: recent('rows', name) },
    table ? fact(count(table.rows), 'rows') : 'not among these tables',
    table?.bufferRows && fact(count(table.bufferRows), 'buffered'),
  );
}

/**
 * @param {Lane} lane
 * @param {Context} context
 */
function topicCard({ name, topic }, context) {
  if (!projectOf(name)) return card('topic', { title: 'Deleted topic' });
  return card(
    'topic',
    {
      name,
      title: shortName(name),
      tags: projectTag(name, context),
      trend: recent('published', name),
    },
    topic ? fact(count(topic.published), 'published') : `in ${projectOf(name)}`,
    currentRate('published', name) > 0 && fact(rate(currentRate('published', name)), ''),
  );
}

/**
 * @param {Subscription} subscription
 * @param {Context} context
 */
function subscriptionCard({ settings, backlog, oldestUnackedPublishTime, lastError }, context) {
  const { name } = settings;
  const acking = currentRate('acked', name);
  const stuck = Boolean(lastError && backlog) && acking === 0;
  const troubled = stuck || settings.state === 'RESOURCE_ERROR';
  return card(
    'subscription',
    {
      name,
      title: shortName(name),
      tags: traits(settings),
      trend: recent('backlog', name),
      troubled,
    },
    fact(count(backlog), 'unacked'),
    troubled && h('span.alarm', {}, 'failing'),
    acking > 0
      ? fact(rate(acking), 'acked')
      : oldestUnackedPublishTime && fact(span(oldestUnackedPublishTime, context.now), 'old'),
  );
}

/**
 * @param {Subscription} subscription
 * @param {Context} context
 */
function destinations({ settings, deadLettered }, context) {
  const { name, bigqueryConfig, pushConfig, cloudStorageConfig, deadLetterPolicy } = settings;
  const flowing = currentRate('acked', name) > 0;
  const found = [];
  if (bigqueryConfig)
    found.push({ flowing, card: tableCard(tableName(bigqueryConfig.table), context) });
  if (cloudStorageConfig) {
    found.push({
      flowing,
      card: card('endpoint', { title: `gs://${cloudStorageConfig.bucket}` }, 'bucket'),
    });
  }
  if (pushConfig?.pushEndpoint) {
    // Without the user and the query, where tokens go.
    const title = pushConfig.pushEndpoint.replace(/^\w+:\/\/([^/]*@)?|\?.*/g, '');
    found.push({ flowing, card: card('endpoint', { title }, 'push endpoint') });
  }
  if (deadLetterPolicy) {
    const topic = deadLetterPolicy.deadLetterTopic;
    const about = { name: topic, title: shortName(topic), trend: recent('deadLettered', name) };
    found.push({
      dead: true,
      flowing: currentRate('deadLettered', name) > 0,
      card: card(
        'dead',
        about,
        fact(count(deadLettered), number(deadLettered) === 1 ? 'dead letter' : 'dead letters'),
      ),
    });
  }
  return found;
}

/**
 * Lines from the first row to others, along one trunk. Those that flow are drawn on top.
 * @param {Edge[]} edges
 * @param {number} rows
 */
function wires(edges, rows) {
  const paths = edges
    .toSorted((a, b) => Number(a.flowing) - Number(b.flowing))
    .map(({ to, flowing, dead }) =>
      h('path', {
        d: `M0 ${ROW / 2}${to === 0 ? '' : `h14q8 0 8 8v${to * ROW - 16}q0 8 8 8`}H${GAP}`,
        class: `${flowing ? 'flowing' : ''} ${dead ? 'dead' : ''}`,
      }),
    );
  return h('svg.wires', { width: GAP, height: rows * ROW, 'aria-hidden': 'true' }, paths);
}

/**
 * Every card takes one row of the same height, so the wires need no measuring.
 * @param {Lane} lane
 * @param {Context} context
 */
export function laneView(lane, context) {
  /** @type {Edge[]} */
  const fanOut = [];
  let rows = 0;
  const branches = lane.subscriptions.map((subscription) => {
    const ends = destinations(subscription, context);
    const { name, detached } = subscription.settings;
    const flowing = currentRate('published', lane.name) + currentRate('delivered', name) > 0;
    if (!detached) fanOut.push({ to: rows, flowing });
    rows += Math.max(1, ends.length);
    return h(
      'li.branch',
      {},
      subscriptionCard(subscription, context),
      wires(
        ends.map((end, to) => ({ ...end, to })),
        Math.max(1, ends.length),
      ),
      h(
        'div',
        {},
        ends.map((end) => end.card),
      ),
    );
  });
  return h(
    'li.lane',
    { 'data-key': lane.name },
    topicCard(lane, context),
    wires(fanOut, Math.max(1, rows)),
    h('ul', {}, rows > 0 ? branches : h('li.nowhere', {}, 'No subscriptions')),
  );
}
