// Text and elements. Every name is a user's own text, so it is only ever set as textContent.
// A refresh changes no more than it must, so that focus and a selection outlive it.

const byId = id => document.getElementById(id);

function element(tag, className = '', ...children) {
  const made = Object.assign(document.createElement(tag), {className});
  made.append(...children);
  return made;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

/** A value that is being copied stands still. */
function setText(node, text) {
  if (node.textContent !== text && !isSelected(node)) node.textContent = text;
}

/** An element for a name, which loses its start and not its end if it is too long. */
const nameElement = (tag = 'div') => element(tag, 'name', element('bdi'));

function setName(node, text) {
  setText(node.firstChild, text);
  node.title = text;
}

/** Moves the others around the child that has the focus, since moving that would take it away. */
function setChildren(parent, wanted) {
  if (wanted.length === parent.children.length && wanted.every((child, i) => child === parent.children[i])) return;
  const kept = new Set(wanted);
  for (const child of [...parent.children].filter(each => !kept.has(each))) child.remove();
  const fixed =
      wanted.findIndex(isSelected) + 1 || wanted.findIndex(child => child.contains(document.activeElement)) + 1;
  for (let i = fixed - 2; i >= 0; --i) {
    if (wanted[i + 1].previousElementSibling !== wanted[i]) wanted[i + 1].before(wanted[i]);
  }
  for (let i = fixed; i < wanted.length; ++i) {
    if (i === 0 && parent.firstElementChild !== wanted[0]) parent.prepend(wanted[0]);
    if (i > 0 && wanted[i - 1].nextElementSibling !== wanted[i]) wanted[i - 1].after(wanted[i]);
  }
}

/** Gives `parent` a child for each item. One that it made for the same key is used again. */
function setList(parent, items, keyOf, make, fill) {
  const known = new Map([...parent.children].map(child => [child.key, child]));
  setChildren(parent, items.map((item, index) => {
    const key = keyOf(item, index);
    const child = known.get(key) ?? Object.assign(make(item), {key});
    fill(child, item, index);
    return child;
  }));
}

function number(value, digits = 4) {
  if (value === undefined || value === null) return '–';
  if (!Number.isFinite(value)) return Number.isNaN(value) ? 'NaN' : value > 0 ? 'Inf' : '-Inf';
  if (Number.isInteger(value) && Math.abs(value) < 1e15) return value.toLocaleString('en');
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(value) < 1e-3 || Math.abs(value) >= 1e7 ? rounded.toExponential() : String(rounded);
}

function duration(seconds) {
  const [scale, unit] = seconds >= 1 ? [1, 's'] : seconds >= 1e-3 ? [1e3, 'ms'] : [1e6, 'µs'];
  return `${(seconds * scale).toFixed(2)} ${unit}`;
}

const contains = (text, part) => text.toLowerCase().includes(part.trim().toLowerCase());
