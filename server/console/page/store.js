// What is known of the server, and the requests to fetch it or draw it again.
import { messageOf } from './api.js';
import { number } from './format.js';

/** @import { Fault, Status } from './api.js' */

export const SAMPLES = 60;

export const store = {
  /** @type {Status | undefined} */
  status: undefined,
  frozen: false,
  /** @type {Fault[]} */
  faults: [],
  /** Why the server's state could not be fetched. */
  outage: '',
  /** Why the last action in each place failed. @type {Map<string, string>} */
  errors: new Map(),
};

export function redraw() {
  dispatchEvent(new Event('redraw'));
}

export function refresh() {
  dispatchEvent(new Event('refresh'));
}

/**
 * Does what the user asked for, and then shows its effect, or its failure at `place`.
 * @param {string} place
 * @param {() => Promise<unknown>} action
 */
export async function act(place, action) {
  store.errors.delete(place);
  try {
    await action();
  } catch (error) {
    store.errors.set(place, messageOf(error));
  }
  redraw();
  refresh();
}

/** The recent values of each figure, oldest first. @type {Map<string, number[]>} */
let series = new Map();
/** @type {Map<string, number>} */
let counters = new Map();
let sampledAt = 0;
let sampledProject = '';

/**
 * A figure's values over the last minute. A counter's are per second of real time.
 * @param {'published' | 'acked' | 'delivered' | 'deadLettered' | 'backlog' | 'rows'} figure
 * @param {string} [name] Of a resource; the total over all of them if left out.
 */
export function recent(figure, name = '') {
  return series.get(`${figure} ${name}`) ?? [];
}

/** A counter's rate, steadied over a few samples. @type {(...key: Parameters<typeof recent>) => number} */
export function currentRate(figure, name) {
  const last = recent(figure, name).slice(-3);
  return last.reduce((sum, value) => sum + value / last.length, 0);
}

/**
 * @param {Status} status
 * @param {string} project
 */
export function sample(status, project) {
  if (project !== sampledProject) [series, counters, sampledAt] = [new Map(), new Map(), 0];
  const seconds = (performance.now() - sampledAt) / 1000;
  // A refresh that follows an action comes too soon to measure a rate.
  if (sampledAt > 0 && seconds < 0.9) return;

  /** @type {Map<string, number>} */
  const values = new Map();
  const before = counters;
  counters = new Map();
  /** @type {(figure: string, name: string, value: number) => void} */
  const level = (figure, name, value) => {
    values.set(`${figure} ${name}`, value);
    values.set(`${figure} `, (values.get(`${figure} `) ?? 0) + value);
  };
  /** @type {(figure: string, name: string, total: string | undefined) => void} */
  const counter = (figure, name, total) => {
    const key = `${figure} ${name}`;
    counters.set(key, number(total));
    if (sampledAt > 0)
      level(figure, name, Math.max(0, number(total) - (before.get(key) ?? 0)) / seconds);
  };
  for (const topic of status.topics) counter('published', topic.name, topic.published);
  for (const table of status.tables) counter('rows', table.name, table.rows);
  for (const subscription of status.subscriptions) {
    const { name } = subscription.settings;
    level('backlog', name, number(subscription.backlog));
    for (const figure of /** @type {const} */ (['delivered', 'acked', 'deadLettered'])) {
      counter(figure, name, subscription[figure]);
    }
  }
  series = new Map(
    Array.from(values, ([key, value]) => [
      key,
      [...(series.get(key) ?? []), value].slice(-SAMPLES),
    ]),
  );
  [sampledAt, sampledProject] = [performance.now(), project];
}
