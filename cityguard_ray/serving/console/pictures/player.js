// Controls for a video. The browser's own would lie under the box.

import { button, fill, html } from "../widgets/dom.js";

const STEP_SECONDS = 0.2;

const clock = (seconds) =>
  `${Math.floor(seconds / 60)}:${(Math.floor((seconds % 60) * 10) / 10).toFixed(1).padStart(4, "0")}`;

export function player(video) {
  const seek = (seconds) => {
    video.pause();
    video.currentTime = seconds;
  };
  // Another press can pause the video before it has started, which rejects the promise.
  const play = button("Play", () => (video.paused ? video.play().catch(() => {}) : video.pause()), { class: "play" });
  const position = html("input", {
    type: "range",
    min: 0,
    step: STEP_SECONDS,
    "aria-label": "Position",
    oninput: () => seek(position.valueAsNumber),
  });
  const elapsed = html("span", { class: "elapsed", "aria-hidden": "true" });
  const update = () => {
    fill(play, video.paused ? "Play" : "Pause");
    fill(elapsed, clock(video.currentTime));
    // A recording that was never finished states no length.
    const max = Number.isFinite(video.duration) ? video.duration : Math.max(position.max, video.currentTime);
    Object.assign(position, { max, value: video.currentTime, ariaValueText: clock(video.currentTime) });
  };
  for (const type of ["play", "pause", "timeupdate", "durationchange"]) video.addEventListener(type, update);
  update();
  const step = (label, name, sign) =>
    button(label, () => seek(video.currentTime + sign * STEP_SECONDS), { "aria-label": name });
  return html(
    "div",
    { class: "player" },
    play,
    step("‹", "Step back", -1),
    step("›", "Step forward", 1),
    position,
    elapsed,
  );
}
