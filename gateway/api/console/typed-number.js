// Reads a number as a person typed it, in any locale. typed_number.py holds the same rules for the API.

const NUMBER = /^[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?$/i;
/** A decimal in one country and thousands in the next. */
const TWO_WAYS = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;

/** Gives `{value}`, or `{problem}` in words. */
export function readNumber(typed) {
  const text = typed.trim().replace("−", "-");
  if (!text) return { problem: "Type a number." };
  if (TWO_WAYS.test(text)) {
    const [decimal, whole] = [Number(text.replace(",", ".")), text.replace(/[.,]/, "")];
    const plainly = text.endsWith("0") ? text.replace(/[.,]?0+$/, "") : `${text}0`;
    return { problem: `${text} could mean ${decimal} or ${whole}. Type ${plainly} or ${whole}.` };
  }
  const value = Number(text.replace(",", "."));
  if (!NUMBER.test(text) || !Number.isFinite(value))
    return {
      problem: `${text} is not a number. Use one decimal point or comma, and nothing between thousands.`,
    };
  // A whole number too long for a browser goes as text, which the gateway reads exactly.
  return { value: /^[+-]?\d+$/.test(text) && !Number.isSafeInteger(value) ? text : value };
}

/** What to put in a field, such that `readNumber` gives the number back. */
export const asTyped = (number) => (TWO_WAYS.test(number) ? `${number}0` : String(number));
