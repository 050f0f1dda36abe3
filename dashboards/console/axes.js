// Where a chart's ticks go.

import { clock, day } from "./format.js";

const MINUTE = 60000;
export const DAY = 1440 * MINUTE;
const GAPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map((minutes) => minutes * MINUTE);

/** Round values from zero to just past `greatest`. */
export function valueTicks(greatest, isWhole) {
  const rough = Math.max((greatest || 1) / 5, isWhole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = [1, 2, 5, 10].map((n) => n * power).find((each) => each >= rough);
  return Array.from({ length: Math.max(Math.ceil(greatest / gap), 1) + 1 }, (_, n) => n * gap);
}

/** Up to `most` round local times, with their labels. */
export function timeTicks(start, end, most) {
  const rough = (end - start) / most;
  const gap = GAPS.find((each) => each >= rough);
  const at = new Date(start);
  at.setHours(0, 0, 0, 0);
  const ticks = [];
  while (at < end) {
    const isMidnight = !(at.getHours() || at.getMinutes());
    const label = end - start > 366 * DAY ? at.toLocaleDateString() : isMidnight ? day(at) : clock(at);
    if (at >= start) ticks.push({ time: +at, label });
    if (gap) at.setTime(+at + gap);
    else at.setDate(at.getDate() + Math.ceil(rough / DAY));
  }
  return ticks;
}
