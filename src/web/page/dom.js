// Builds DOM elements, and patches the page in place to match them. It knows nothing of skills.
// Strings only ever become text nodes and never HTML, so text from a skill cannot inject markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "g", "title"]);

/**
 * Creates an element, in the style of hyperscript.
 * @param {string} selector A tag, and classes after dots.
 * @param {Record<string, string | number | boolean | null | undefined>} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @type {(child: Child) => Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [document.createTextNode(String(child))] : [];
}

/**
 * Makes `children` the content of `parent`. Only what differs is changed, which preserves the
 * focus, the selection and text that is being typed.
 * @type {(parent: Element, children: Child[]) => void}
 */
export function show(parent, children) {
  const before = document.activeElement;
  const { key, skill } = before instanceof HTMLElement && parent.contains(before) ? before.dataset : {};
  const position = [...parent.querySelectorAll("[data-key]")].indexOf(/** @type {Element} */ (before));
  patch(parent, nodes(children));
  if (!key || document.activeElement?.getAttribute("data-key") === key || focusOn(key, skill)) return;
  // What had the focus is gone, such as a last "Show more", so the focus goes to what took its place.
  const next = parent.querySelectorAll("[data-key]")[position] ?? parent;
  if (next instanceof HTMLElement) next.focus({ preventScroll: true });
}

/**
 * Focuses the element with this `data-key` or, if that has gone, any link to the skill.
 * @type {(key: string | undefined, skill: string | undefined) => HTMLElement | undefined}
 */
export function focusOn(key, skill) {
  const find = (/** @type {string} */ name, /** @type {string | undefined} */ value) =>
    value && document.querySelector(`[data-${name}="${CSS.escape(value)}"]`);
  const found = find("key", key) || find("skill", skill);
  if (!(found instanceof HTMLElement)) return undefined;
  found.focus({ preventScroll: true });
  return found;
}

/** @type {(parent: Node, wanted: Node[]) => void} */
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (old.nodeName === node.nodeName && old instanceof Element && node instanceof Element) {
      for (const name of old.getAttributeNames()) {
        if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
      }
      for (const { name, value } of node.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      patch(old, [...node.childNodes]);
      const isField = old instanceof HTMLInputElement || old instanceof HTMLSelectElement;
      if (isField && old !== document.activeElement) old.value = node.getAttribute("value") ?? "";
    } else old.replaceWith(node);
  });
  for (const surplus of present.slice(wanted.length)) surplus.remove();
}
