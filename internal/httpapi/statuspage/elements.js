// Makes elements, and puts them on the page. Text reaches the page only as text
// nodes and attribute values, never as markup.

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 * @returns {HTMLElement | SVGElement}
 */
export function el(tag, attributes, ...children) {
  const drawn = ["svg", "polygon", "polyline"].includes(tag);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * A name that a user chose, which cannot reorder the text around it.
 * @type {(name: string) => Element}
 */
export const named = (name) => el("bdi", {}, name);

/**
 * An instance's name, which is mostly random and so is cut short on the screen.
 * @type {(instance?: string) => Element}
 */
export const instanceTag = (instance = "") => el("small", { class: "instance", title: instance }, named(instance));

/** @type {(tone: Tone, text: string) => Element} */
export const badge = (tone, text) => el("span", { class: `badge ${tone}` }, text);

/** @type {(text: string) => Element} */
export const quiet = (text) => el("p", { class: "quiet" }, text);

/** @type {(attributes: Record<string, string>, onclick: () => void, ...children: Child[]) => Element} */
export const button = (attributes, onclick, ...children) => Object.assign(el("button", attributes, ...children), { onclick });

/**
 * Names each node by its tag and data-key, and by its place among those that share them.
 * @param {Node[]} nodes
 * @returns {[string, Node][]}
 */
function identified(nodes) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  return nodes.map((node) => {
    const name = `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
    counts.set(name, (counts.get(name) || 0) + 1);
    return [`${counts.get(name)} ${name}`, node];
  });
}

/**
 * Makes a node on the page look and act like a new one.
 * @param {Node} old
 * @param {Node} fresh
 * @returns {Node} old
 */
function update(old, fresh) {
  if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of Array.from(fresh.attributes)) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    patch(old, Array.from(fresh.childNodes));
  }
  return old;
}

/** @type {(node: Node) => boolean} */
const inUse = (node) => node.contains(document.activeElement) || node.contains(/** @type {Selection} */ (getSelection()).anchorNode);

/**
 * Gives parent these children. It keeps the nodes that it has for them, so that
 * the focus, a selection, a tooltip and the place on the screen outlive a refresh.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function patch(parent, children) {
  const unused = new Map(identified(Array.from(parent.childNodes)));
  const nodes = identified(children).map(([name, fresh]) => {
    const old = unused.get(name);
    unused.delete(name);
    return old ? update(old, fresh) : fresh;
  });
  for (const node of unused.values()) parent.removeChild(node);
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of nodes) {
    // A node that is moved loses the focus and the selection, so the others move around it.
    if (node === next || inUse(node)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
