/** Calls `work` every so many seconds while an element is on show, and when its tab comes back. */
export function poll(element, seconds, work) {
  const ifShown = () => !document.hidden && element.checkVisibility() && work();
  setInterval(ifShown, 1000 * seconds);
  document.addEventListener("visibilitychange", ifShown);
}
