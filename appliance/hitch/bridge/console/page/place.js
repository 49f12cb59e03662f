// Where the owner is. It lives in the fragment, as `#view?name=value`, so Back and reload work.

import { query } from "./api.js";

export function here() {
  const [view, fields] = location.hash.slice(1).split("?");
  return { view, fields: Object.fromEntries(new URLSearchParams(fields)) };
}

export const link = (view, fields = {}) => `#${view}${query(fields)}`;

/** This place, with some fields changed. */
export const amended = (fields) => link(here().view, { ...here().fields, ...fields });

/**
 * The chosen item of a list, or else its first. The choice is written down,
 * so that a later arrival never takes the place of what the owner is about to act on.
 */
export function chosen(view, fields, first) {
  const isStillHere = here().view === view && !here().fields.id;
  if (!fields.id && first && isStillHere) history.replaceState(null, "", amended({ id: first }));
  return fields.id ?? first;
}
