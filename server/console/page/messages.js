// Messages as rows of a list, and as traces.
import { look, pathOf } from './api.js';
import { h, onSubmit } from './dom.js';
import { dateAndTime, exact, excerpt, shortName, span, words } from './format.js';
import { go, link, route } from './route.js';
import { hint, section } from './widgets.js';

/** @import { Message, Outcome, Trace } from './api.js' */
/** @typedef {{traces?: Trace[], more?: boolean}} Found */

/** @param {string} state */
function badge(state) {
  return h('span.state', { 'data-state': state }, words(state));
}

/** Each row opens its message's trace. @param {{message: Message, outcome?: Outcome}[]} entries */
export function messageList(entries) {
  const rows = entries.map(({ message, outcome }) => {
    const href = link({ ...route(), find: message.messageId });
    const attributes = Object.entries(message.attributes ?? {}).map((pair) => pair.join('='));
    return h(
      'li',
      {},
      h(
        'a',
        { href, 'aria-current': route().find === message.messageId && 'true' },
        h('time', {}, dateAndTime(message.publishTime).slice(11)),
        h('code', {}, excerpt(message.data, 150).text || attributes.join(' ').slice(0, 150)),
        outcome ? badge(outcome.state) : h('span.id', {}, message.messageId),
      ),
    );
  });
  return h('ul.messages', {}, rows);
}

/**
 * What the address asks to have traced: digits are an id, and anything else is an attribute.
 * @param {string} topic
 * @returns {Promise<Found | undefined>}
 */
export async function fetchTraces(topic) {
  const { find } = route();
  if (!find) return undefined;
  const by = /^\d+$/.test(find) ? 'messageId' : 'attribute';
  return look(`${pathOf(topic)}:trace`, { [by]: find, maxMessages: '10' });
}

/**
 * @param {Outcome} outcome
 * @param {string} now
 */
function outcomeView(outcome, now) {
  const { subscription, deliveryAttempts, until, deadLetterTopic, deadLetterId } = outcome;
  const notes = [
    deliveryAttempts && `attempt ${deliveryAttempts}`,
    until && `${span(now, until)} left`,
  ];
  return h(
    'li',
    { 'data-state': outcome.state },
    h(
      'div',
      {},
      h('a', { href: link({ open: subscription }) }, shortName(subscription)),
      h('span.notes', {}, notes.filter(Boolean).join(' · ')),
      badge(outcome.state),
    ),
    h(
      'p',
      {},
      `${outcome.detail} `,
      deadLetterId &&
        h('a', { href: link({ open: deadLetterTopic, find: deadLetterId }) }, 'Follow it'),
    ),
  );
}

/**
 * @param {Trace} trace
 * @param {string} now
 */
function traceView({ message, detail, outcomes = [] }, now) {
  const { text, size, binary } = excerpt(message.data, 16_000);
  const attributes = Object.entries(message.attributes ?? {}).sort();
  const about = [
    dateAndTime(message.publishTime),
    `${exact(size)} bytes${binary ? ', in hex' : ''}`,
  ];
  if (message.orderingKey) about.push(`key ${message.orderingKey}`);
  return h(
    'article.trace',
    {},
    h('div.about', {}, h('b', {}, `Message ${message.messageId}`), about.join(' · ')),
    size > 0 && h('pre', { tabindex: 0 }, text),
    h(
      'div.attributes',
      {},
      attributes.map(([key, value]) => h('span.chip', {}, h('b', {}, key), `=${value}`)),
    ),
    detail && h('p.ending', {}, detail),
    h(
      'ul.outcomes',
      {},
      outcomes.map((outcome) => outcomeView(outcome, now)),
    ),
  );
}

/**
 * @param {Found | undefined} found
 * @param {string} now
 */
export function traceSection(found, now) {
  const { find } = route();
  const search = h(
    'form.joined',
    {
      role: 'search',
      onsubmit: onSubmit((values) => go({ ...route(), find: values.find.trim() })),
    },
    h('input', {
      name: 'find',
      type: 'search',
      value: find,
      'data-key': find,
      placeholder: 'Message id, or key=value',
      'aria-label': 'Message id or attribute',
    }),
    h('button', {}, 'Trace'),
  );
  return section(
    'Trace',
    search,
    found && !found.traces && hint('No such message is among the recent or unacknowledged ones.'),
    h(
      'div',
      {},
      found?.traces?.toReversed().map((trace) => traceView(trace, now)),
    ),
    found?.more && hint('Older messages match too.'),
  );
}
