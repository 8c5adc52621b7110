// Tiles for the tests, and PMTiles files that hold them.

import { fromGeojsonVt } from "@maplibre/vt-pbf";

export const TILE_TYPES = { vector: 1, png: 2 };
const MAX_ZOOM = 14;
const HEADER_BYTES = 127;
const UNCOMPRESSED = 1;
/** The middle of a tile of the deepest zoom level, as latitude and longitude. */
export const TILE_MIDDLE = [0.010986, 0.010986];

const varint = (value) => (value < 128 ? [value] : [128 + (value % 128), ...varint(Math.floor(value / 128))]);

/** A PMTiles file, version 3, that has the same tile everywhere. */
export function archiveOf(tile, type, metadata) {
  const tiles = (4 ** (MAX_ZOOM + 1) - 1) / 3;
  // One entry: its first id, how many ids it covers, its length, and one more than its offset.
  const directory = Buffer.from([1, 0, tiles, tile.length, 1].flatMap(varint));
  const sections = [directory, Buffer.from(JSON.stringify(metadata)), Buffer.alloc(0), tile];
  const header = Buffer.alloc(HEADER_BYTES);
  header.write("PMTiles\x03");
  let offset = HEADER_BYTES;
  for (const [index, { length }] of sections.entries()) {
    header.writeBigUInt64LE(BigInt(offset), 8 + 16 * index);
    header.writeBigUInt64LE(BigInt(length), 16 + 16 * index);
    offset += length;
  }
  header.set([1, UNCOMPRESSED, UNCOMPRESSED, type, 0, MAX_ZOOM], 96);
  [-180, -85, 180, 85].forEach((degrees, index) => header.writeInt32LE(degrees * 1e7, 102 + 4 * index));
  return Buffer.concat([header, ...sections]);
}

/** A vector tile with a street through its middle, in each of some layers. */
export function streetTile(layers, tags) {
  const street = { type: 2, geometry: [[[0, 2048], [4096, 2048]]], tags: { name: "High Street", ...tags } };
  return Buffer.from(fromGeojsonVt(Object.fromEntries(layers.map((layer) => [layer, { features: [street] }]))));
}
