// The panel of a table, in the order that rows travel: write streams, the buffer, partitions.
import { control, look, pathOf } from './api.js';
import { h } from './dom.js';
import { exact, number, projectOf, rate, span, words } from './format.js';
import { link } from './route.js';
import { act, currentRate } from './store.js';
import { bar, errorAt, figures, grid, hint, section } from './widgets.js';

/** @import { Status, Table, WriteStream } from './api.js' */

const MOST_ROWS = 40;

/** @param {WriteStream[]} streams */
function streamsView(streams) {
  if (streams.length === 0) return hint('Only the default stream, which has no offsets.');
  const rows = streams
    .slice(-MOST_ROWS)
    .map((stream) => [
      h('code', { title: stream.name }, stream.name.split('/').at(-1)),
      words(stream.type),
      stream.committed ? 'committed' : stream.finalized ? 'finalized' : 'open',
      exact(stream.offset),
      [exact(stream.visibleRows), bar(number(stream.visibleRows) / number(stream.offset))],
    ]);
  return grid(['Stream', 'Type', 'State', 'Offset', 'Visible'], rows);
}

/**
 * @param {string} label
 * @param {string | undefined} rows
 * @param {number} scale
 */
function pile(label, rows, scale) {
  return h('li', {}, h('code', {}, label), bar(number(rows) / scale), h('span', {}, exact(rows)));
}

/**
 * @param {string} name
 * @param {Status} status
 */
export async function tablePanel(name, status) {
  /** @type {Table} */
  const table = await look(pathOf(name));
  const { streams = [], partitions = [], columns = [], bufferRows, oldestBufferedTime } = table;
  const shown = partitions.slice(-MOST_ROWS);
  const scale = Math.max(number(bufferRows), ...shown.map(({ rows }) => number(rows)));
  const project = projectOf(name);
  const extract = () => act(name, () => control(`${pathOf(`projects/${project}`)}:extract`));
  /** @param {unknown[]} all */
  const leftOut = (all) => all.length > MOST_ROWS && hint(`The last ${MOST_ROWS} are shown.`);

  return () => [
    figures({
      Rows: exact(table.rows),
      'In the buffer': exact(bufferRows),
      Rate: rate(currentRate('rows', name)),
    }),
    h(
      'div.stages',
      {},
      section('Write streams', null, streamsView(streams), leftOut(streams)),
      section(
        'Streaming buffer',
        h(
          'button',
          { onclick: extract, title: `Empties every buffer in ${project}` },
          'Extract now',
        ),
        errorAt(name),
        h(
          'ul.piles.buffer',
          {},
          pile(
            oldestBufferedTime ? `oldest ${span(oldestBufferedTime, status.now)}` : 'empty',
            bufferRows,
            scale,
          ),
        ),
      ),
      section(
        'Partitions',
        null,
        shown.length === 0 && hint('No row has left the buffer.'),
        h(
          'ul.piles',
          {},
          shown.map(({ id, rows }) => pile(id ?? 'whole table', rows, scale)),
        ),
        leftOut(partitions),
      ),
    ),
    section(
      'Columns',
      h('a.button', { href: link({ view: 'query', table: name }) }, 'Query this table'),
      grid(
        ['Name', 'Type', 'Mode'],
        columns.map((column) => [
          h('code', {}, column.name),
          column.type,
          column.repeated ? 'repeated' : column.required ? 'required' : 'nullable',
        ]),
      ),
    ),
  ];
}
