// One gesture is one press. A held key or a double-click must not go on to press what its first part revealed.

export function countGesturesOnce() {
  let pressed = null;

  function ignoreSecondClick(event) {
    const control = event.target.closest("button, a");
    if (event.detail <= 1) pressed = control;
    else if (pressed && control !== pressed) {
      event.preventDefault();
      event.stopPropagation();
    }
  }

  addEventListener("mousedown", ignoreSecondClick, true);
  addEventListener("click", ignoreSecondClick, true);
  addEventListener(
    "keydown",
    (event) => event.repeat && event.key === "Enter" && event.preventDefault(),
    true,
  );
}
