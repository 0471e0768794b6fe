// Helpers for sending requests to the cluster and for building the page. Strings are only ever added as
// text nodes, so nothing that a job contains can become markup.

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

// Makes `old` equal to `fresh`. It changes only what differs, so the user's selection and scrolling are kept.
export function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) {
    return old.replaceWith(fresh);
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const had = [...old.childNodes];
  const wanted = [...fresh.childNodes];
  for (const [index, child] of had.entries()) {
    if (wanted[index]) update(child, wanted[index]);
    else child.remove();
  }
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

// Lists the names and values in `figures`, leaving out any value that is null or undefined.
export function facts(figures) {
  const known = Object.entries(figures).filter(([, value]) => value != null);
  const fact = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl", {}, known.map(fact));
}

// `columns` maps each heading to a function that gives the cell for a row.
export function table(rows, columns, textIfEmpty) {
  if (!rows.length) return note(textIfEmpty);
  const cells = (row) => Object.values(columns).map((cell) => html("td", {}, cell(row)));
  const headings = Object.keys(columns).map((name) => html("th", {}, name));
  return html("table", {}, html("tr", {}, headings), rows.map((row) => html("tr", {}, cells(row))));
}

// A count is shown in full, and an amount to three significant digits.
export const count = new Intl.NumberFormat("en").format;
export const amount = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), units.length - 1);
  return `${amount(size / 1024 ** power)} ${units[power]}`;
}

export function duration(ms) {
  if (ms == null) return null;
  const units = [[3.6e6, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? units.at(-1);
  return `${amount(ms / size)} ${unit}`;
}
