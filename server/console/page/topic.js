// The panel of a topic: its latest messages, traces, and a form to publish with.
import { call, look, pathOf } from './api.js';
import { h, onSubmit, submitOnCtrlEnter } from './dom.js';
import { exact, rate, toBase64 } from './format.js';
import { fetchTraces, messageList, traceSection } from './messages.js';
import { go } from './route.js';
import { act, currentRate, refresh } from './store.js';
import { errorAt, field, figures, hint, problem, section } from './widgets.js';

/** @import { Message, Status } from './api.js' */

/** The latest messages, and the count at which they were fetched. */
let tail = { name: '', published: '', paused: false, messages: /** @type {Message[]} */ ([]) };

/** @param {string} lines Each is key=value. */
function parseAttributes(lines) {
  const pairs = lines
    .split('\n')
    .filter((line) => line.trim())
    .map((line) => {
      const [key, ...value] = line.split('=');
      if (value.length === 0) throw new Error(`The attribute "${line}" has no "=".`);
      return [key.trim(), value.join('=').trim()];
    });
  return Object.fromEntries(pairs);
}

/** @param {string} name */
function publishForm(name) {
  const publish = onSubmit(({ data, attributes, orderingKey }) =>
    act(name, async () => {
      const message = {
        data: toBase64(data),
        attributes: parseAttributes(attributes),
        orderingKey,
      };
      const { messageIds } = await call('POST', `/v1/${pathOf(name)}:publish`, {
        messages: [message],
      });
      go({ open: name, find: messageIds[0] });
    }),
  );
  const onkeydown = submitOnCtrlEnter;
  return h(
    'details.publish',
    {},
    h('summary', {}, 'Publish a message'),
    h(
      'form',
      { onsubmit: publish },
      field('Data', h('textarea', { name: 'data', rows: 3, spellcheck: 'false', onkeydown })),
      field(
        'Attributes',
        h('textarea', {
          name: 'attributes',
          rows: 2,
          placeholder: 'key=value, one to a line',
          onkeydown,
        }),
      ),
      field('Ordering key', h('input', { name: 'orderingKey' })),
      errorAt(name),
      h('button.primary', {}, 'Publish'),
    ),
  );
}

function togglePause() {
  tail.paused = !tail.paused;
  refresh();
}

/**
 * @param {string} name
 * @param {Status} status
 */
export async function topicPanel(name, status) {
  const topic = status.topics.find((each) => each.name === name);
  const published = topic ? (topic.published ?? '0') : '';
  if (tail.name !== name || (!tail.paused && (!topic || tail.published !== published))) {
    const { messages = [] } = await look(`${pathOf(name)}:tail`, { maxMessages: '50' });
    tail = {
      name,
      published,
      paused: tail.name === name && tail.paused,
      messages: messages.reverse(),
    };
  }
  const found = await fetchTraces(name);
  const subscriptions = status.subscriptions.filter(({ settings }) => settings.topic === name);
  return () => [
    topic &&
      figures({
        Published: exact(published),
        Rate: rate(currentRate('published', name)),
        Subscriptions: exact(subscriptions.length),
      }),
    problem(topic?.lastError && `Last failure: ${topic.lastError}`),
    publishForm(name),
    traceSection(found, status.now),
    section(
      'Latest messages',
      h('button', { onclick: togglePause }, tail.paused ? 'Follow' : 'Pause'),
      tail.messages.length === 0 && hint('Messages appear here as they are published.'),
      messageList(tail.messages.map((message) => ({ message }))),
    ),
  ];
}
