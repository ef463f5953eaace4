// The panel of a subscription: its figures, its settings and its backlog.
import { look, pathOf } from './api.js';
import { h } from './dom.js';
import { exact, projectOf, shortName, span } from './format.js';
import { fetchTraces, messageList, traceSection } from './messages.js';
import { link, route } from './route.js';
import { figures, hint, problem, section } from './widgets.js';

/** @import { Status, Subscription } from './api.js' */

/** @param {Subscription} subscription */
function settingsView({ settings, consumers }) {
  const { topic, filter, retryPolicy: retry, deadLetterPolicy: dead } = settings;
  /** @param {string} name */
  const topicLink = (name) =>
    projectOf(name) ? h('a', { href: link({ open: name }) }, shortName(name)) : 'deleted';
  const entries = Object.entries({
    Topic: topicLink(topic),
    Subscribers: consumers && `${consumers} connected`,
    Filter: filter && h('code', {}, filter),
    'Ack deadline': `${settings.ackDeadlineSeconds}s`,
    Backoff: retry && `${retry.minimumBackoff ?? '0s'} to ${retry.maximumBackoff ?? '0s'}`,
    'Dead letters': dead && [
      topicLink(dead.deadLetterTopic),
      ` after ${dead.maxDeliveryAttempts} attempts`,
    ],
  });
  return h(
    'dl.settings',
    {},
    entries.flatMap(([label, value]) => (value ? [h('dt', {}, label), h('dd', {}, value)] : [])),
  );
}

/**
 * @param {Subscription} subscription
 * @param {string} now
 */
function summary(subscription, now) {
  const oldest = subscription.oldestUnackedPublishTime;
  return h(
    'div',
    {},
    figures({
      Unacked: exact(subscription.backlog),
      Leased: exact(subscription.leased),
      Oldest: oldest ? span(oldest, now) : '–',
      Delivered: exact(subscription.delivered),
      Acked: exact(subscription.acked),
      'Dead letters': exact(subscription.deadLettered),
    }),
    settingsView(subscription),
    problem(subscription.lastError && `Last failure: ${subscription.lastError}`),
  );
}

/**
 * @param {string} name
 * @param {Status} status
 */
export async function subscriptionPanel(name, status) {
  const subscription = status.subscriptions.find(({ settings }) => settings.name === name);
  const { page } = route();
  const { messages = [], nextPageToken } = await look(`${pathOf(name)}:peek`, {
    pageSize: '50',
    pageToken: page,
  });
  const topic = subscription?.settings.topic ?? '';
  const found = projectOf(topic) ? await fetchTraces(topic) : undefined;
  return () => [
    subscription && summary(subscription, status.now),
    projectOf(topic) && traceSection(found, status.now),
    section(
      'Backlog',
      [
        page && h('a.button', { href: link({ open: name }) }, 'Oldest'),
        nextPageToken &&
          h('a.button', { href: link({ open: name, page: nextPageToken }) }, 'Newer'),
      ],
      messages.length === 0 && hint('Nothing is waiting.'),
      messageList(messages),
    ),
  ];
}
