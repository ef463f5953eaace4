// The fault rules, and a form that adds one.
import { call, control, pathOf } from './api.js';
import { h, onSubmit } from './dom.js';
import { exact } from './format.js';
import { route } from './route.js';
import { act, redraw, store } from './store.js';
import { errorAt, field, grid, hint, section } from './widgets.js';

/** @import { Fault, Status } from './api.js' */

const METHODS = [
  ...['Publish', 'Pull', 'StreamingPull', 'Acknowledge', 'ModifyAckDeadline'],
  ...['AppendRows', 'FlushRows', 'BatchCommitWriteStreams', 'ReadRows'],
  ...['tabledata.insertAll', 'jobs.query', 'jobs.insert'],
];
const CODES = [
  'UNAVAILABLE',
  'RESOURCE_EXHAUSTED',
  'INTERNAL',
  'DEADLINE_EXCEEDED',
  'ABORTED',
  'PERMISSION_DENIED',
];
const EFFECTS = {
  code: 'Fail the call',
  latency: 'Delay the call',
  loseReply: 'Apply it and lose the reply',
  breakStream: 'Break an open stream',
  duplicate: 'Deliver twice',
  shuffle: 'Deliver out of order',
};

let effect = 'code';

/** @param {Record<string, string>} values */
function add({ method, resource, code, milliseconds, count, percent }) {
  const rule = {
    method: method.trim(),
    resource: resource.trim() || (route().project && `projects/${route().project}`),
    count: Number(count),
    probability: percent ? Number(percent) / 100 : undefined,
    [effect]: true,
    code,
    latency: milliseconds && `${Number(milliseconds) / 1000}s`,
  };
  return act('faults', () => control('faults', rule));
}

/**
 * @param {string} name
 * @param {string} placeholder
 * @param {string[]} suggestions
 */
function suggesting(name, placeholder, suggestions) {
  return h(
    'span',
    {},
    h('input', { name, placeholder, list: `${name}s`, autocomplete: 'off' }),
    h(
      'datalist',
      { id: `${name}s` },
      suggestions.slice(0, 500).map((value) => h('option', { value })),
    ),
  );
}

/** @param {Status} status */
function form({ topics, subscriptions, tables }) {
  const resources = [...topics, ...subscriptions.map(({ settings }) => settings), ...tables];
  const onchange = (/** @type {{target: HTMLSelectElement}} */ event) => {
    effect = event.target.value;
    redraw();
  };
  const effects = Object.entries(EFFECTS).map(([value, text]) =>
    h('option', { value, selected: value === effect }, text),
  );
  return h(
    'form.sheet.rule',
    { onsubmit: onSubmit(add) },
    field('Method', suggesting('method', 'Every method', METHODS)),
    field(
      'Resource',
      suggesting(
        'resource',
        route().project ? 'This project' : 'Every resource',
        resources.map(({ name }) => name),
      ),
    ),
    field('Effect', h('select', { onchange }, effects)),
    ['code', 'loseReply', 'breakStream'].includes(effect) &&
      field(
        'Code',
        h(
          'select',
          { name: 'code' },
          CODES.map((code) => h('option', {}, code)),
        ),
      ),
    effect === 'latency' &&
      field(
        'Milliseconds',
        h('input', { name: 'milliseconds', type: 'number', min: 1, value: 500, required: true }),
      ),
    field(
      'Times',
      h('input', { name: 'count', type: 'number', min: 1, placeholder: 'Until cleared' }),
    ),
    field(
      'Chance, in %',
      h('input', {
        name: 'percent',
        type: 'number',
        min: 0,
        max: 100,
        step: 'any',
        placeholder: 100,
      }),
    ),
    h('button.primary', {}, 'Add rule'),
  );
}

/** @param {Fault} rule */
function describe(rule) {
  const flags = /** @type {const} */ (['loseReply', 'breakStream', 'duplicate', 'shuffle']);
  const parts = flags.filter((flag) => rule[flag]).map((flag) => EFFECTS[flag]);
  if (rule.latency) parts.push(`Delay by ${rule.latency}`);
  if (rule.code) parts.push(rule.code);
  return parts.join(' · ');
}

/** @param {Fault} rule */
function row(rule) {
  const remove = () =>
    act('faults', () => call('DELETE', `/sluice/v1/faults/${pathOf(rule.id ?? '')}`));
  return [
    rule.method ?? 'every',
    h('code', {}, rule.resource ?? 'every'),
    describe(rule),
    `${Number((100 * (rule.probability ?? 1)).toFixed(4))}%`,
    exact(rule.fired) + (rule.count ? ` of ${exact(rule.count)}` : ''),
    h('button', { onclick: remove }, 'Remove'),
  ];
}

/** @param {Status} status */
export function faultsView(status) {
  const { faults } = store;
  const project = route().project && `projects/${route().project}`;
  const clear = () => act('faults', () => control('faults:clear', { project }));
  return h(
    'div.page',
    { 'data-key': 'faults' },
    section('New rule', null, form(status), errorAt('faults')),
    section(
      'Rules in force',
      faults.length > 0 && h('button', { onclick: clear }, 'Clear all'),
      faults.length > 0
        ? grid(['Method', 'Resource', 'Effect', 'Chance', 'Fired', ''], faults.map(row))
        : hint('None. A rule makes calls fail, stall or repeat, as they can in production.'),
    ),
  );
}
