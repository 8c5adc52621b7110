// What a group's offsets tell.

import type { GroupOffset, ReaderGroup } from "../api/types";

export const topicsOf = ({ offsets }: ReaderGroup) => [...new Set(offsets.map(({ topic }) => topic))];

export const offsetsIn = ({ offsets }: ReaderGroup, topic: string) => offsets.filter((each) => each.topic === topic);

/** How many records retention dropped before the group had read them. */
export const missedOf = ({ offset, start }: GroupOffset) => Math.max(0, start - (offset ?? start));
