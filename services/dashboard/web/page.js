// Asking the cluster, and building the page. Text only ever becomes text nodes.

export class Unauthorised extends Error {}

export async function ask(name, request = {}) {
  const response = await fetch(`api/dunlin.${name}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${encodeURI(sessionStorage.getItem("token"))}` },
    body: JSON.stringify(request),
  });
  if (response.status === 401) throw new Unauthorised();
  const reply = await response.json();
  if (reply.error) throw new Error(reply.error.message);
  return reply;
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Makes `old` like `fresh`, changing only what differs, so that selections and scrolling stay.
export function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) {
    return old.replaceWith(fresh);
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const [had, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  had.forEach((child, place) => (wanted[place] ? update(child, wanted[place]) : child.remove()));
  old.append(...wanted.slice(had.length));
}

export const card = (title, ...children) =>
  html("section", {}, html("h2", {}, title), ...children);

export const wide = (title, ...children) =>
  html("section", { class: "wide" }, title && html("h2", {}, title), ...children);

export const link = (path, text) => html("a", { href: `#/${path}` }, text);
export const note = (text) => html("p", { class: "faint" }, text);
export const state = (name) => html("span", { class: name }, name);
export const bar = (value, max) => html("progress", { value, max: max || 1 });

// Those of `figures`, by name, that are known.
export function facts(figures) {
  const known = Object.entries(figures).filter(([, value]) => value != null);
  const fact = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl", {}, known.map(fact));
}

// `columns` has a function for each heading, which gives a row's cell.
export function table(rows, columns, otherwise) {
  if (!rows.length) return note(otherwise);
  const cells = (row) => Object.values(columns).map((cell) => html("td", {}, cell(row)));
  const headings = Object.keys(columns).map((name) => html("th", {}, name));
  return html("table", {}, html("tr", {}, headings), rows.map((row) => html("tr", {}, cells(row))));
}

const [exact, rough] = [{}, { maximumSignificantDigits: 3 }].map(
  (options) => new Intl.NumberFormat("en", options).format,
);
export const count = exact;
export const amount = rough;

export function duration(ms) {
  if (ms == null) return null;
  const units = [[3.6e6, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? units.at(-1);
  return `${rough(ms / size)} ${unit}`;
}
