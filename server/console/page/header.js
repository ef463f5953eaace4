// The bar at the top: views, the project, the clock and the theme.
import { control } from './api.js';
import { h, onSubmit } from './dom.js';
import { dateAndTime } from './format.js';
import { go, link, route } from './route.js';
import { act, store } from './store.js';
import { icon } from './widgets.js';

/** @type {Record<string, number>} */
const SECONDS = { s: 1, m: 60, h: 3600, d: 86400 };

/** @param {string} duration Such as '90s' or '7d'. */
function advance(duration) {
  return act('clock', () => {
    const [, amount, unit] = /^[\s+]*(\d*\.?\d+)\s*([smhd]?)\s*$/i.exec(duration) ?? [];
    if (!amount) throw new Error('Give a time such as 90s, 5m, 2h or 7d.');
    const seconds = Number(amount) * SECONDS[unit.toLowerCase() || 's'];
    return control('clock:advance', { duration: `${seconds.toFixed(6)}s` });
  });
}

/** @param {string} now */
function clock(now) {
  const toggle = () => act('clock', () => control(store.frozen ? 'clock:resume' : 'clock:freeze'));
  return h(
    'form.clock',
    { 'aria-label': 'Clock', onsubmit: onSubmit(({ duration }) => advance(duration)) },
    h(
      'time',
      { class: store.frozen && 'frozen', title: "The server's clock, in UTC" },
      dateAndTime(now),
    ),
    h('button', { type: 'button', onclick: toggle }, store.frozen ? 'Resume' : 'Freeze'),
    h(
      'span.joined',
      {},
      ['10s', '1m', '10m'].map((step) =>
        h('button', { type: 'button', onclick: () => advance(step) }, `+${step}`),
      ),
      h('input', { name: 'duration', 'aria-label': 'Advance the clock by', placeholder: '+7d ↵' }),
    ),
  );
}

/** @param {string[]} ids */
function projectPicker(ids) {
  const { project, view } = route();
  const onchange = (/** @type {{target: HTMLSelectElement}} */ event) =>
    go({ view, project: event.target.value });
  return h(
    'select',
    { 'aria-label': 'Project', onchange },
    [...new Set(['', ...ids, project])].map((id) =>
      h(
        'option',
        { value: id, selected: id === project, 'data-key': `${id === project} ${id}` },
        id || 'All projects',
      ),
    ),
  );
}

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem('theme') ?? '';
}

function switchTheme() {
  const dark = matchMedia('(prefers-color-scheme: dark)').matches;
  if (localStorage.getItem('theme')) localStorage.removeItem('theme');
  else localStorage.setItem('theme', dark ? 'light' : 'dark');
  applyTheme();
}

export function header() {
  const { status, faults } = store;
  /** @type {(view: string, ...label: import('./dom.js').Child[]) => Element} */
  const tab = (view, ...label) =>
    h('a', { href: link({ view }), 'aria-current': route().view === view && 'page' }, ...label);
  return h(
    'header.top',
    {},
    h(
      'h1',
      { title: status && `Version ${status.version}` },
      h('img', { src: '/console/icon.svg', alt: '' }),
      'Sluice',
    ),
    projectPicker(status?.projectIds ?? []),
    h(
      'nav',
      { 'aria-label': 'Views' },
      tab('', 'Flow'),
      tab('query', 'Query'),
      tab('faults', 'Faults', faults.length > 0 && h('span.tally', {}, faults.length)),
    ),
    status && clock(status.now),
    h(
      'button.plain',
      { 'aria-label': 'Switch between light and dark', onclick: switchTheme },
      icon('theme'),
    ),
  );
}
