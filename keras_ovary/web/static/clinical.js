// A field for each clinical column of the model. The server parses the values, as it does a table's cells.

import { getElement, createElement, formatLabel } from "/shared/dom.js";

const form = getElement("clinical");
const fields = new Map();

/** `onChange(isTyping)` is called after each edit. */
export function createClinicalFields(columns, onChange) {
  for (const { name, kind, categories, unit } of columns) {
    const field = document.createElement(kind === "numeric" ? "input" : "select");
    if (kind === "numeric") Object.assign(field, { inputMode: "decimal", placeholder: "not known" });
    else field.append(new Option("not known", ""), ...categories.map((category) => new Option(category, category)));
    field.autocomplete = "off";
    fields.set(name, field);
    form.appendChild(createElement("label", formatLabel(name) + (unit ? ` (${unit})` : ""))).append(field);
  }
  form.hidden = !columns.length;
  form.oninput = ({ target }) => onChange(target.tagName === "INPUT");
  form.onsubmit = (event) => event.preventDefault();
}

export const readClinicalFields = () => Object.fromEntries([...fields].map(([name, field]) => [name, field.value]));
