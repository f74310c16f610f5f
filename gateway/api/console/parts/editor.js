// The fields in which an approver changes a proposal, and the value that they add up to.

import { exact } from "../format.js";
import { asTyped, readNumber } from "../typed-number.js";
import { byElement } from "./elements.js";
import { choice, field } from "./widgets.js";

export const editableTargets = (write) =>
  write.editable ? write.targets.filter(({ limits }) => limits) : [];

function read({ value, unit, limits }, text) {
  if (text === undefined) return { value };
  if (limits.values) return { value: JSON.parse(text) };
  const number = readNumber(text);
  if (number.value < limits.min || number.value > limits.max)
    return {
      ...number,
      problem: `${exact(number.value, unit)} is outside ${limits.min} to ${exact(limits.max, unit)}.`,
    };
  return number;
}

/** `typed` holds the text of each field that the person has touched, by tag. */
export function draftOf(write, typed) {
  const targets = editableTargets(write);
  const parts = targets.flatMap(byElement).map((target) => ({ target, ...read(target, typed.get(target.tag)) }));
  const wrong = parts.find(({ problem }) => problem);
  const values = new Map(parts.map(({ target, value }) => [target.tag, value]));
  const whole = (target) =>
    Array.isArray(target.value) ? byElement(target).map(({ tag }) => values.get(tag)) : values.get(target.tag);
  const wholes = targets.map((target) => [target.tag, whole(target)]);
  return {
    values,
    value: write.value?.constructor === Object ? Object.fromEntries(wholes) : wholes[0]?.[1],
    isChanged: parts.some(({ target, value }) => value !== target.value),
    problem: wrong && (parts.length > 1 ? `${wrong.target.tag}: ${wrong.problem}` : wrong.problem),
  };
}

/** Text fields, since a browser's own number field drops a decimal comma and turns with the wheel. */
export function editorFields(write, changed, readonly) {
  const targets = editableTargets(write).flatMap(byElement);
  return targets.map(({ tag, unit, value, limits }) => {
    const label = `${targets.length > 1 ? tag : "Value"}${unit ? ` in ${unit}` : ""}`;
    const oninput = (event) => changed(tag, event.target.value);
    if (limits.values) {
      const options = [value, ...limits.values.filter((each) => each !== value)];
      const pairs = options.map((each) => [JSON.stringify(each), exact(each)]);
      return choice(label, tag, pairs, { oninput, disabled: readonly });
    }
    // A phone's decimal keypad has no minus sign.
    const inputmode = limits.min >= 0 && "decimal";
    const onfocus = (event) => event.target.select();
    return field(label, tag, { value: asTyped(value), inputmode, oninput, onfocus, readonly });
  });
}
