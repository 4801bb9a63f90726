// The fields of a dialog.

import { element } from "../core/dom.js";

/** @import { Attributes, Content } from "../core/dom.js" */

const PLAIN = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/**
 * @param {string} label
 * @param {string} name
 * @param {Attributes} [attributes]
 * @param {string} [hint]
 */
export function inputField(label, name, attributes, hint) {
  return labelled(label, element("input", { ...PLAIN, name, ...attributes }), hint);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Attributes} attributes
 * @param {string} [hint]
 */
export function linesField(label, name, attributes, hint) {
  return labelled(label, element("textarea.code", { ...PLAIN, name, ...attributes }), hint);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Record<string, string>} options Labels by value.
 * @param {string} [chosen]
 */
export function choiceField(label, name, options, chosen) {
  return labelled(label, element("select", { name }, Object.entries(options).map(([value, text]) =>
    element("option", { value, selected: value === chosen }, text))));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Attributes} [attributes]
 */
export function checkField(label, name, attributes) {
  return element("label.check", {}, element("input", { type: "checkbox", name, ...attributes }), label);
}

/** @param {Content[]} fields */
export function fieldPairs(...fields) {
  return element("div.pairs", {}, fields);
}

/**
 * Fields that most people leave alone.
 * @param {string} label
 * @param {Content[]} fields
 */
export function foldedFields(label, ...fields) {
  return element("details", {}, element("summary", {}, label), element("div.fields", {}, fields));
}

/**
 * @param {string} label
 * @param {Content} control
 * @param {string} [hint]
 */
function labelled(label, control, hint) {
  return element("label", {}, element("span", {}, label), control, hint && element("small", {}, hint));
}
