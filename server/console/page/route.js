// What the page shows, kept in the address so that links, bookmarks and the back button work.

/**
 * @typedef {object} Route
 * @property {string} view '', 'query' or 'faults'.
 * @property {string} project An id; empty for all.
 * @property {string} open The topic, subscription or table in the side panel.
 * @property {string} find A message id or an attribute, to trace in that panel.
 * @property {string} page Of a backlog.
 * @property {string} table To start a query from.
 */

/** @returns {Route} */
export function route() {
  const blank = { view: '', project: '', open: '', find: '', page: '', table: '' };
  return { ...blank, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

/** The address of another place in the same project. @param {Partial<Route>} place */
export function link(place) {
  const parts = Object.entries({ project: route().project, ...place }).filter(([, value]) => value);
  return `#${new URLSearchParams(parts)}`.replaceAll('%2F', '/');
}

/** @param {Partial<Route>} place */
export function go(place) {
  location.hash = link(place);
}
