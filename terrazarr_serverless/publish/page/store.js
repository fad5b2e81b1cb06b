// Chunks of the store, exactly as they are stored.
//
// OpenLayers' own GeoZarr source rounds to float32, turns NaN into 0, masks the fill value even
// where it is data, and stretches a trimmed level over the whole extent. So it is not used.

const byId = (id) => document.getElementById(id);
const scene = JSON.parse(byId("scene").textContent);

const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array,
  int64: BigInt64Array, uint64: BigUint64Array,
  float16: globalThis.Float16Array, float32: Float32Array, float64: Float64Array,
  complex64: Float32Array, complex128: Float64Array,
};
const NO_RANGE =
  "This server ignores Range requests, which the map needs. S3, R2, nginx and Caddy answer " +
  "them; python -m http.server does not.";
const NO_LIBRARY =
  "The map's libraries could not be loaded. Check the network, or publish with --libraries.";
const CACHE_BYTES = 128 * 2 ** 20;

let home = new URL(".", location.href).href;
let lacksRange = false;

const fromHex = (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => parseInt(pair, 16));

function typed(level, bytes) {
  if (!ARRAYS[level.dtype]) throw new Error(`This browser cannot read ${level.dtype}.`);
  return new ARRAYS[level.dtype](bytes.slice().buffer);
}

// Promises by key, the least recently used dropped first. One that fails is not kept.
const cache = new Map();
let cachedBytes = 0;

function forget(key) {
  cachedBytes -= cache.get(key)?.size ?? 0;
  cache.delete(key);
}

function cached(key, size, make) {
  const entry = cache.get(key) ?? { size, promise: make() };
  if (!cache.delete(key)) {
    cachedBytes += size;
    entry.promise.catch(() => forget(key));
  }
  cache.set(key, entry);
  while (cachedBytes > CACHE_BYTES && cache.size > 1) forget(cache.keys().next().value);
  return entry.promise;
}

async function request(key, range, fresh) {
  const url = home + key.split("/").map(encodeURIComponent).join("/");
  const headers = range ? { Range: `bytes=${range}` } : {};
  try {
    return await fetch(url, { headers, cache: fresh ? "reload" : "default" });
  } catch {
    throw new Error(
      `${new URL(url).host} could not be read. Either the network is down, or the server ` +
        "lacks a CORS rule that lets this page send GET with a Range header.",
    );
  }
}

// A bucket that may not be listed answers 403 for an object that does not exist.
const absentStatus = () => cached("absent", 0, async () => (await request("0/absent")).status);

// An object's bytes and ETag, or null if there is none.
async function read(key, range, fresh) {
  // The browser's cache would answer the next ranges itself, after fetching whole shards.
  if (range && lacksRange) throw new Error(NO_RANGE);
  const response = await request(key, range, fresh);
  const { status } = response;
  if (status === 404 || (status === 403 && (await absentStatus()) === 403)) return null;
  if (!response.ok) throw new Error(`The server answered ${status} for ${key}.`);
  if (range && status !== 206) {
    lacksRange = true;
    response.body?.cancel();
    throw new Error(NO_RANGE);
  }
  return { bytes: new Uint8Array(await response.arrayBuffer()), tag: response.headers.get("ETag") };
}

// The store lies beside the page. A copy of the page reads it at its public address.
async function findStore() {
  const isFile = location.protocol === "file:";
  if (!isFile && (await request("zarr.json", "0-0")).ok) return;
  if (scene.home) {
    home = `${scene.home}/`;
    if ((await request("zarr.json", "0-0", true)).ok) return;
  }
  throw new Error(
    isFile && !scene.home
      ? "A browser cannot read the store from a disk. Put it in a bucket, or behind a web " +
          "server that answers Range requests."
      : "The store cannot be read: it is not public, or it is being written anew.",
  );
}

// numcodecs is a module that imports another. Fetching both lets every browser check the hashes.
async function moduleUrl(name) {
  const link = byId(`library-${name}`);
  const response = await fetch(link.href, { integrity: link.integrity }).catch(() => null);
  if (!response?.ok) throw new Error(NO_LIBRARY);
  let code = await response.text();
  if (name !== "shared") code = code.replace(/\.\/chunk-\w+\.js/, await moduleUrl("shared"));
  return URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
}

const decoder = (name) =>
  cached(`decoder ${name}`, 0, async () => new (await import(await moduleUrl(name))).default());

async function decode(name, bytes) {
  if (name === "crc32c") return bytes.subarray(0, -4);
  if (name !== "gzip") return (await decoder(name)).decode(bytes);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

const objectKey = (level, ...position) => [level.path, "c", ...position].join("/");

async function readFromShard(level, channel, row, col, fresh = false) {
  const [rows, cols] = level.shard.map((side, axis) => side / level.chunk[axis]);
  const key = objectKey(level, ...channel, Math.floor(row / rows), Math.floor(col / cols));
  const size = rows * cols * 16 + 4;
  if (fresh) forget(key);
  const index = await cached(key, size, () => read(key, `-${size}`, fresh));
  if (!index) return null;
  const entry = new DataView(index.bytes.buffer, ((row % rows) * cols + (col % cols)) * 16);
  const [start, length] = [0, 8].map((at) => entry.getBigUint64(at, true));
  if (start === 2n ** 64n - 1n) return null;
  const reading = read(key, `${start}-${start + length - 1n}`, fresh);
  const chunk = await (fresh ? reading : reading.catch(() => null));
  if (chunk && chunk.tag === index.tag) return chunk;
  // An update has replaced the shard since its index was read.
  if (!fresh) return readFromShard(level, channel, row, col, true);
  throw new Error("The store is being updated. Reload the page in a moment.");
}

// A chunk's values in row order. A complex one takes two places.
function readChunk(level, channel, row, col) {
  const key = objectKey(level, ...channel, row, col);
  const fill = fromHex(level.fill);
  const size = level.chunk[0] * level.chunk[1] * fill.length;
  return cached(`chunk ${key}`, size, async () => {
    const found = await (level.shard ? readFromShard(level, channel, row, col) : read(key));
    let bytes = found?.bytes ?? new Uint8Array(size).map((_, at) => fill[at % fill.length]);
    for (const name of found ? [...level.codecs].reverse() : []) {
      bytes = await decode(name, bytes).catch((error) => {
        if (error.message === NO_LIBRARY) throw error;
        return [];
      });
    }
    if (bytes.length !== size) throw new Error(`A chunk of ${level.path} is damaged.`);
    return typed(level, bytes);
  });
}
