// Builds elements, and brings the page up to date without disturbing focus, selection or typing.
// A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Props */

const SVG_TAGS = new Set(['svg', 'path', 'rect']);
const EVENTS = ['onclick', 'oninput', 'onchange', 'onsubmit', 'onkeydown'];

/**
 * An absent child leaves an empty text node, so that its siblings keep their places.
 * @param {string} selector A tag and its classes, such as 'a.card.topic'.
 * @param {Props} props Attributes and event handlers. An element with a new `data-key` is replaced.
 * @param {...Child} children
 * @returns {Element}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(props)) {
    if (EVENTS.includes(name)) Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, '');
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  if (classes.length > 0) element.classList.add(...classes);
  for (const child of children.flat()) {
    element.append(child instanceof Node ? child : String(child === 0 ? 0 : child || ''));
  }
  return element;
}

/**
 * Makes `live` look like `wanted`, from which it may take nodes.
 * @param {ChildNode} live
 * @param {ChildNode} wanted
 */
export function patch(live, wanted) {
  if (live instanceof Text && wanted instanceof Text) {
    if (live.data !== wanted.data) live.data = wanted.data;
    return;
  }
  const alike =
    live instanceof Element &&
    wanted instanceof Element &&
    live.tagName === wanted.tagName &&
    live.getAttribute('data-key') === wanted.getAttribute('data-key');
  if (!alike) {
    live.replaceWith(wanted);
    return;
  }
  for (const name of live.getAttributeNames()) {
    // Whether a <details> is open is the user's business.
    if (!wanted.hasAttribute(name) && name !== 'open') live.removeAttribute(name);
  }
  for (const name of wanted.getAttributeNames()) {
    const value = wanted.getAttribute(name) ?? '';
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  for (const name of EVENTS) Reflect.set(live, name, Reflect.get(wanted, name));

  const old = [...live.childNodes];
  const fresh = [...wanted.childNodes];
  fresh.forEach((node, index) =>
    index < old.length ? patch(old[index], node) : live.append(node),
  );
  for (const node of old.slice(fresh.length)) node.remove();
}

/**
 * A submit handler that is given the form's values by name.
 * @param {(values: Record<string, string>) => unknown} use
 */
export function onSubmit(use) {
  return (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const form = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
    use(Object.fromEntries([...form].map(([name, value]) => [name, String(value)])));
  };
}

/** Lets Ctrl+Enter in a text area submit its form. @param {KeyboardEvent} event */
export function submitOnCtrlEnter(event) {
  if (event.key !== 'Enter' || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  /** @type {HTMLTextAreaElement} */ (event.currentTarget).form?.requestSubmit();
}
