const CLEARANCE_PIXELS = 40;

/** The padding that keeps things clear of an open sheet and of the tools. @param {Element} sheet @param {L.Map} map */
export function paddingBeside(sheet, map) {
  const frame = map.getContainer().getBoundingClientRect();
  const { left, right, top } = sheet.getBoundingClientRect();
  const paddingTopLeft = L.point(CLEARANCE_PIXELS, 2 * CLEARANCE_PIXELS);
  const paddingBottomRight = L.point(CLEARANCE_PIXELS, CLEARANCE_PIXELS);
  if (frame.right - right > 4 * CLEARANCE_PIXELS) paddingTopLeft.x += right - frame.left;
  else if (left - frame.left > 4 * CLEARANCE_PIXELS) paddingBottomRight.x += frame.right - left;
  else paddingBottomRight.y += Math.max(0, frame.bottom - top);
  return { paddingTopLeft, paddingBottomRight };
}
