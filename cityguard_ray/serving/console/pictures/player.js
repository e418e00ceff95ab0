// Controls for a video. The browser's own would lie under the box.

import { button, fill, html, uniqueId } from "../widgets/dom.js";

// A person is in view for about three seconds, which the middle step cannot jump over.
const STEP_SECONDS = [0.2, 2, 10];
const CLOCK = /^(\d+:){0,2}\d+([.,]\d+)?$/;

/** As in 1:02:03.4. */
function clock(seconds) {
  const tenths = Math.round(10 * seconds);
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  return `${hours}:${String(minutes).padStart(2, "0")}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

const secondsOf = (text) =>
  CLOCK.test(text) ? text.split(":").reduce((sum, part) => 60 * sum + Number(part.replace(",", ".")), 0) : NaN;

export function player(video) {
  const seek = (seconds) => {
    video.pause();
    video.currentTime = seconds;
    update();
  };
  // Another press can pause the video before it has started, which rejects the promise.
  const toggle = () => (video.paused ? video.play().catch(() => {}) : video.pause());
  const play = button("Play", toggle, { class: "play", "data-repeats": true });
  const position = html("input", {
    type: "range",
    min: 0,
    step: STEP_SECONDS[0],
    "aria-label": "Position",
    oninput: () => seek(position.valueAsNumber),
  });
  const [length, fault] = [html("span"), html("p", { class: "fault", id: uniqueId(), role: "status" })];
  const time = html("input", {
    "aria-label": "Time in the video",
    "aria-describedby": fault.id,
    autocomplete: "off",
    onfocus: () => video.pause(),
    oninput: () => (typing = true),
    onblur: () => (typing = false),
    onchange: goToTyped,
  });
  let typing = false;

  function goToTyped() {
    const seconds = secondsOf(time.value.trim());
    if (Number.isNaN(seconds)) return fill(fault, "Give a time such as 1:02:30, or 2:30.5.");
    if (seconds > video.duration) return fill(fault, `The video ends at ${clock(video.duration)}.`);
    typing = false;
    return seek(seconds);
  }

  function update() {
    fill(play, video.paused ? "Play" : "Pause");
    // A recording that was never finished states no length.
    const finished = Number.isFinite(video.duration);
    const max = finished ? video.duration : Math.max(position.max, video.currentTime);
    Object.assign(position, { max, value: video.currentTime, ariaValueText: clock(video.currentTime) });
    fill(length, finished && `of ${clock(video.duration)}`);
    if (typing) return;
    time.value = clock(video.currentTime);
    fill(fault);
  }

  for (const type of ["play", "pause", "timeupdate", "durationchange"]) video.addEventListener(type, update);
  update();
  const step = (seconds) => {
    const [sign, way, size] = seconds < 0 ? ["−", "Back", -seconds] : ["+", "Forward", seconds];
    const attributes = { "aria-label": `${way} ${size} seconds`, "data-repeats": true };
    return button(`${sign}${size}\u00a0s`, () => seek(video.currentTime + seconds), attributes);
  };
  const steps = [...STEP_SECONDS.toReversed().map((seconds) => -seconds), ...STEP_SECONDS].map(step);
  return html(
    "div",
    { class: "player" },
    position,
    play,
    html("div", { class: "steps" }, steps),
    html("div", { class: "clock" }, time, length),
    fault,
  );
}
