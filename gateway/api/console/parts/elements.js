// A write's targets, with a whole array as one target for each element.

export function byElement(target) {
  if (!Array.isArray(target.value)) return [target];
  return target.value.map((value, index) => {
    const [before, current, after] = [target.before, target.current, target.after].map((all) => all?.[index]);
    const sharedLimits = target.sharedLimits?.[index];
    return { ...target, tag: `${target.tag}[${index}]`, value, before, current, after, sharedLimits };
  });
}
