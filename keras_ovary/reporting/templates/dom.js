// Served at /shared/dom.js, and inlined into self-contained pages, so it imports nothing.
// Text reaches a page only as text nodes, so a file's name or a label is never markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

export function cloneTemplate(id) {
  return getElement(id).content.firstElementChild.cloneNode(true);
}

export function showText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

export function formatPercent(fraction) {
  if (fraction > 0.999 && fraction < 1) return "> 99.9 %";
  if (fraction < 0.001 && fraction > 0) return "< 0.1 %";
  return `${(100 * fraction).toFixed(1)}\u00a0%`;
}

export const formatLabel = (label) => label.replaceAll("_", " ");

export function saveFile(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(createElement("a", ""), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// The apostrophe keeps a spreadsheet from running the text as a formula.
export const escapeFormula = (text) => (/^'*[=+\-@]/.test(text) ? `'${text}` : text);

/** The byte order mark makes Excel read the file as UTF-8. */
export function saveCsv(name, rows, delimiter = ",") {
  const lines = rows.map((row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(delimiter));
  saveFile(name, `\ufeff${lines.join("\r\n")}\r\n`);
}
