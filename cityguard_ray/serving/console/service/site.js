// What every page knows of the gallery and of the key.

import { call } from "./api.js";

export const CAMERA_ROLES = ["search", "officer"];

export const hasRole = (site, roles) => [...roles, "admin"].includes(site.role);

/** `GET /v1/site`, whose `cameras` are those on the map, with the `cameraNames` that this key may know. */
export async function loadSite(key, signal) {
  const site = await call("site", { key, signal });
  const { cameras } = hasRole(site, CAMERA_ROLES) ? await call("cameras", { key, signal }) : site;
  return { ...site, cameraNames: cameras.map(({ camera }) => camera) };
}
