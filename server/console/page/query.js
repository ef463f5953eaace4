// The query box.
import { call, pathOf } from './api.js';
import { h, onSubmit, submitOnCtrlEnter } from './dom.js';
import { exact, number, projectOf, shortName } from './format.js';
import { route } from './route.js';
import { act, redraw } from './store.js';
import { errorAt, grid, hint } from './widgets.js';

/** @import { Status } from './api.js' */
/** @typedef {{name: string, type: string, mode?: string, fields?: Field[]}} Field */
/**
 * @typedef {object} Result
 * @property {boolean} jobComplete
 * @property {{jobId: string, location?: string}} jobReference
 * @property {{fields?: Field[]}} [schema]
 * @property {{f: {v: any}[]}[]} [rows]
 * @property {string} [totalRows]
 * @property {string} [numDmlAffectedRows]
 */

const MOST_ROWS = 200;
const box = {
  sql: '',
  table: '',
  running: false,
  milliseconds: 0,
  result: /** @type {Result | undefined} */ (undefined),
};

/**
 * @param {string} project
 * @param {string} query
 */
async function run(project, query) {
  const path = `/bigquery/v2/projects/${pathOf(project)}/queries`;
  const started = performance.now();
  Object.assign(box, { running: true, result: undefined });
  redraw();
  try {
    const formatOptions = { useInt64Timestamp: true };
    /** @type {Result} */
    let result = await call('POST', path, {
      query,
      useLegacySql: false,
      maxResults: MOST_ROWS,
      formatOptions,
    });
    while (!result.jobComplete) {
      const options = `maxResults=${MOST_ROWS}&formatOptions.useInt64Timestamp=true`;
      result = await call('GET', `${path}/${pathOf(result.jobReference.jobId)}?${options}`);
    }
    Object.assign(box, { result, milliseconds: Math.round(performance.now() - started) });
  } finally {
    box.running = false;
  }
}

/** @param {bigint} micros */
function timestamp(micros) {
  const fraction = ((micros % 1_000_000n) + 1_000_000n) % 1_000_000n;
  const seconds = new Date(Number((micros - fraction) / 1000n)).toISOString().slice(0, 19);
  return `${seconds.replace('T', ' ')}${fraction ? `.${String(fraction).padStart(6, '0')}` : ''} UTC`;
}

/**
 * A cell of the REST API's rows, as text.
 * @param {any} value
 * @param {Field} field
 * @returns {string}
 */
function textOf(value, field) {
  if (value === null) return 'NULL';
  if (Array.isArray(value)) return `[${value.map(({ v }) => textOf(v, field)).join(', ')}]`;
  if (field.fields && value.f) {
    return `{${field.fields.map((member, i) => `${member.name}: ${textOf(value.f[i].v, member)}`).join(', ')}}`;
  }
  return field.type === 'TIMESTAMP' && /^-?\d+$/.test(value) ? timestamp(BigInt(value)) : value;
}

/** @param {Result} result */
function resultView({ schema, rows = [], totalRows, numDmlAffectedRows }) {
  const fields = numDmlAffectedRows ? [] : (schema?.fields ?? []);
  /** @param {string | undefined} rows */
  const counted = (rows) => `${exact(rows)} ${number(rows) === 1 ? 'row' : 'rows'}`;
  let summary = fields.length > 0 ? counted(totalRows) : 'Done';
  if (numDmlAffectedRows) summary = `${counted(numDmlAffectedRows)} changed`;
  const cut =
    rows.length < number(totalRows) ? `, of which the first ${rows.length} are shown` : '';
  const cells = rows.map(({ f }) =>
    fields.map((field, i) =>
      h('code', { class: f[i].v === null && 'null' }, textOf(f[i].v, field)),
    ),
  );
  return h(
    'div.result',
    {},
    h('p.hint', { role: 'status' }, `${summary} in ${exact(box.milliseconds)} ms${cut}`),
    fields.length > 0 &&
      grid(
        fields.map(({ name }) => name),
        cells,
      ),
  );
}

/** @param {Status} status */
export function queryView(status) {
  const { table } = route();
  if (table && table !== box.table) {
    const name = `${projectOf(table)}.${shortName(table)}`.replace(/[`\\]/g, '\\$&');
    box.sql = `SELECT *\nFROM \`${name}\`\nLIMIT 100`;
  }
  box.table = table;
  const project =
    route().project ||
    projectOf(table || (status.tables[0]?.name ?? '')) ||
    status.projectIds[0] ||
    'demo';
  const editor = {
    name: 'sql',
    rows: 9,
    required: true,
    spellcheck: 'false',
    'aria-label': 'SQL',
    'data-key': table,
    placeholder: 'SELECT * FROM dataset.table',
    onkeydown: submitOnCtrlEnter,
    oninput: (/** @type {{target: HTMLTextAreaElement}} */ event) => (box.sql = event.target.value),
  };
  return h(
    'div.page',
    { 'data-key': 'query' },
    h(
      'form.sheet',
      { onsubmit: onSubmit(({ sql }) => box.running || act('query', () => run(project, sql))) },
      h('textarea', editor, box.sql),
      h(
        'div.toolbar',
        {},
        h('button.primary', {}, box.running ? 'Running…' : 'Run'),
        hint(`GoogleSQL, in the project ${project} · Ctrl+Enter runs it`),
      ),
    ),
    errorAt('query'),
    box.result && resultView(box.result),
  );
}
