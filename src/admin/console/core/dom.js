// Pages describe what they show, and `render` changes the document only where it differs. That
// keeps focus, selection and scroll through an update. Strings only ever become text nodes.

/** @typedef {string | number | boolean | null | undefined | ((event: Event) => void)} Attribute */
/** @typedef {Record<string, Attribute>} Attributes */
/** @typedef {{ tag: string, attributes: Attributes, children: (View | string)[] }} View */
/** @typedef {View | string | false | null | undefined | Contents} Content */
/** @typedef {{ readonly [index: number]: Content, length: number }} Contents An array. */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, View>} */
const rendered = new WeakMap();

/**
 * Describes an element. A `key` identifies it among its siblings, and `on…` handles an event.
 * @param {string} tag With classes, as in `td.number`.
 * @param {Attributes} attributes
 * @param {Content[]} content
 * @returns {View}
 */
export function element(tag, attributes = {}, ...content) {
  const [name, ...classes] = tag.split(".");
  const className = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return { tag: name, attributes: { ...attributes, class: className }, children: flatten(content) };
}

/**
 * Makes the children of `parent` match `content`.
 * @param {Element} parent
 * @param {Content} content
 */
export function render(parent, content) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const identity = identify(rendered.get(node) ?? "");
    const alike = spare.get(identity) ?? [];
    alike.push(node);
    spare.set(identity, alike);
  }
  const wanted = flatten(content).map((view) =>
    update(spare.get(identify(view))?.shift() ?? create(view, parent), view));
  for (const node of [...spare.values()].flat()) node.remove();
  arrange(parent, wanted);
}

/**
 * An element that index.html provides.
 * @param {string} id
 */
export function landmark(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {Content} content
 * @returns {(View | string)[]}
 */
function flatten(content) {
  if (!content) return [];
  if (typeof content === "string" || "tag" in content) return [content];
  return Array.from(content).flatMap(flatten);
}

/** @param {View | string} view */
function identify(view) {
  return typeof view === "string" ? "" : `${view.tag} ${view.attributes.key ?? ""}`;
}

/**
 * @param {View | string} view
 * @param {Element} parent
 */
function create(view, parent) {
  if (typeof view === "string") return new Text();
  const isDrawing = view.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

/**
 * @param {ChildNode} node
 * @param {View | string} view
 */
function update(node, view) {
  if (typeof view === "string") {
    if (node.nodeValue !== view) node.nodeValue = view;
  } else if (node instanceof Element) {
    const before = rendered.get(node)?.attributes ?? {};
    for (const name of Object.keys({ ...before, ...view.attributes })) {
      if (before[name] !== view.attributes[name]) setAttribute(node, name, view.attributes[name]);
    }
    rendered.set(node, view);
    render(node, view.children);
  }
  return node;
}

/**
 * @param {Element} node
 * @param {string} name
 * @param {Attribute} value
 */
function setAttribute(node, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) {
    Reflect.set(node, name, value ?? null);
  } else if (name === "value" && node instanceof HTMLInputElement) {
    if (node !== document.activeElement) node.value = String(value ?? "");
  } else if (value === false || value === null || value === undefined) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true ? "" : String(value));
  }
}

/**
 * Moving a node drops its focus and selection, so the others move around the one in use.
 * @param {Element} parent
 * @param {ChildNode[]} wanted
 */
function arrange(parent, wanted) {
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place || (node.parentNode === parent && isInUse(node))) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** @param {Node} node */
function isInUse(node) {
  const selection = getSelection();
  const selected = selection?.isCollapsed === false ? selection.anchorNode : null;
  return node.contains(selected ?? document.activeElement);
}
