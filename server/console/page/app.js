// Fetches the server's state every second while the page is in sight, and draws it.
import { look, messageOf } from './api.js';
import { h, patch } from './dom.js';
import { faultsView } from './faults.js';
import { flowView } from './flow.js';
import { shortName } from './format.js';
import { applyTheme, header } from './header.js';
import { queryView } from './query.js';
import { go, link, route } from './route.js';
import { sample, store } from './store.js';
import { subscriptionPanel } from './subscription.js';
import { tablePanel } from './table.js';
import { topicPanel } from './topic.js';
import { errorAt, icon, problem } from './widgets.js';

/** @import { Status } from './api.js' */
/** @import { Child } from './dom.js' */

const PERIOD_MILLISECONDS = 1000;

/** Each fetches what its panel shows, and gives a function that draws it. */
const PANELS = { topic: topicPanel, subscription: subscriptionPanel, table: tablePanel };

let panel = { name: '', contents: /** @type {() => Child[]} */ (() => []) };
let timer = 0;
let latestFetch = 0;

/** @param {string} name */
function kindOf(name) {
  const collection = name.split('/')[2];
  if (collection === 'datasets') return 'table';
  return collection === 'subscriptions' ? 'subscription' : 'topic';
}

/** @param {string} name */
function panelView(name) {
  return h(
    `aside.${kindOf(name)}`,
    { 'data-key': name, 'aria-label': shortName(name), tabindex: -1 },
    h(
      'header',
      {},
      icon(kindOf(name)),
      h('div', {}, h('h2', {}, shortName(name)), h('code', {}, name)),
      h('a.button.plain', { href: link({}), 'aria-label': 'Close' }, icon('close')),
    ),
    ...(panel.name === name ? panel.contents() : []),
  );
}

/** @param {Status} status */
function mainView(status) {
  const { view } = route();
  if (view === 'query') return queryView(status);
  return view === 'faults' ? faultsView(status) : flowView(status);
}

function draw() {
  const { open } = route();
  const page = h(
    'div',
    { id: 'app', class: store.outage && 'stale' },
    header(),
    problem(store.outage),
    errorAt('clock'),
    h(
      'div.body',
      {},
      h('main', {}, store.status && mainView(store.status)),
      open && panelView(open),
    ),
  );
  patch(/** @type {Element} */ (document.getElementById('app')), page);
}

/**
 * @param {string} name
 * @param {Status} status
 */
async function fetchPanel(name, status) {
  try {
    return { name, contents: name ? await PANELS[kindOf(name)](name, status) : () => [] };
  } catch (error) {
    return { name, contents: () => [problem(messageOf(error))] };
  }
}

async function update() {
  clearTimeout(timer);
  const thisFetch = ++latestFetch;
  const started = performance.now();
  const { project, open } = route();
  const scope = { project: project && `projects/${project}` };
  try {
    const [fetched, clock, rules] = await Promise.all([
      look('status', scope),
      look('clock'),
      look('faults', scope),
    ]);
    /** @type {Status} */
    const status = { projectIds: [], topics: [], subscriptions: [], tables: [], ...fetched };
    const fetchedPanel = await fetchPanel(open, status);
    if (thisFetch !== latestFetch) return;
    sample(status, project);
    Object.assign(store, {
      status,
      frozen: Boolean(clock.frozen),
      faults: rules.faults ?? [],
      outage: '',
    });
    panel = fetchedPanel;
  } catch (error) {
    if (thisFetch !== latestFetch) return;
    // A fetch that reaches nobody throws a TypeError.
    store.outage =
      error instanceof TypeError ? 'The server does not answer. Trying again…' : messageOf(error);
  }
  // A long search is repeated less often, so that an open page never keeps the server busy.
  const pause = Math.min(10 * PERIOD_MILLISECONDS, 5 * (performance.now() - started));
  if (!document.hidden) timer = setTimeout(update, Math.max(PERIOD_MILLISECONDS, pause));
  draw();
}

/** Moves the focus into a panel that opens, and back to its card when it closes. */
function navigate() {
  const card = document.querySelector('a.card[aria-current]');
  store.errors.clear();
  draw();
  const aside = document.querySelector('aside');
  if (aside && !aside.contains(document.activeElement)) aside.focus();
  if (!aside && card instanceof HTMLElement) card.focus();
  if (route().find) aside?.querySelector('[role=search]')?.scrollIntoView({ block: 'nearest' });
  update();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.target instanceof Element && event.target.matches('input, textarea, select')) return;
  if (event.key === 'Escape' && route().open) go({});
  if (event.key === '/') {
    event.preventDefault();
    document.getElementById('filter')?.focus();
  }
}

addEventListener('redraw', draw);
addEventListener('refresh', update);
addEventListener('hashchange', navigate);
addEventListener('keydown', onKey);
document.addEventListener('visibilitychange', update);
applyTheme();
draw();
update();
