// A file that the user opened, and crops of it. The file itself never leaves the browser.

import { html } from "../widgets/dom.js";

const LONGEST_SIDE = 512; // Of a crop. The models read fewer pixels than this.
const WIDEST_CROP = 256;

export class UnreadableFile extends Error {}

/** Resolves to an image or a video that is ready to be drawn. Call `release` when done with it. */
export async function openSource(file) {
  const url = URL.createObjectURL(file);
  const element = await load("img", "load", url)
    .catch(() => load("video", "loadeddata", url))
    .catch(() => null);
  const [width, height] = [
    element?.naturalWidth ?? element?.videoWidth,
    element?.naturalHeight ?? element?.videoHeight,
  ];
  if (!width || !height) {
    URL.revokeObjectURL(url);
    throw new UnreadableFile("Use a JPEG, PNG, WebP or BMP picture, or an MP4 (H.264) or WebM video.");
  }
  if (element instanceof HTMLImageElement && !(await isWhole(file))) {
    URL.revokeObjectURL(url);
    throw new UnreadableFile("It is cut off or damaged. Export or copy it again.");
  }
  const release = () => {
    element.pause?.();
    URL.revokeObjectURL(url);
  };
  return { element, width, height, isVideo: element instanceof HTMLVideoElement, release };
}

// An <img> shows what there is of a damaged file, and the rest would be searched as black. A bitmap refuses it.
const isWhole = (file) =>
  createImageBitmap(file, { resizeWidth: 1, resizeHeight: 1 }).then(
    () => true,
    () => false,
  );

const load = (tag, event, src) =>
  new Promise((resolve, onerror) => {
    const attributes = tag === "img" ? { alt: "", draggable: "false" } : { preload: "auto", playsinline: true };
    const element = html(tag, { ...attributes, onerror, [`on${event}`]: () => resolve(element), src });
    element.muted = true;
  });

/** Whether a picture is small and upright, as one of a single person is. */
export const isCrop = ({ isVideo, width, height }) => !isVideo && width <= WIDEST_CROP && height >= 1.5 * width;

/** The pixels within a box, as a `blob` to send and a `url` to show. Neither has the file's name or metadata. */
export function crop(source, { x, y, w, h } = { x: 0, y: 0, w: source.width, h: source.height }) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(w, h));
  const [width, height] = [w, h].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = html("canvas", { width, height });
  const context = Object.assign(canvas.getContext("2d", { alpha: false }), { imageSmoothingQuality: "high" });
  context.drawImage(source.element, x, y, w, h, 0, 0, width, height);
  const url = canvas.toDataURL("image/png");
  const bytes = Uint8Array.from(atob(url.slice(url.indexOf(",") + 1)), (byte) => byte.charCodeAt(0));
  return { url, blob: new Blob([bytes], { type: "image/png" }) };
}
