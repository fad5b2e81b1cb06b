// Chunks as colours and as words.

const variables = new Map(scene.variables.map((variable) => [variable.key, variable]));
const OTHER_CLASS = [150, 150, 150, 255];

const labelsOf = (axis) => scene.labels[axis.labels];

// The channels that are drawn: red, green and blue, or the one.
const drawnChannels = (variable, channel) =>
  variable.bands?.map((band) => [...channel.slice(0, -1), band]) ?? [channel];

// All times share a range, so that they can be compared. On a level of sums it is wider.
function shownRange(variable, channel, level) {
  const step = (at, axis, dim) => (axis.time ? at : at * labelsOf(axis).length + channel[dim]);
  const offset = level.packing[1];
  const range = variable.ranges[variable.axes.reduce(step, 0)];
  return level.summed === 1 ? range : range.map((end) => (end - offset) * level.summed + offset);
}

// A function from a cell's place in a chunk to its physical value, which is NaN for nodata.
function physical(level, values) {
  const nodata = [...typed(level, fromHex(level.nodata))];
  const [scale, offset] = level.packing;
  if (level.dtype.startsWith("complex")) {
    return (at) => {
      const [real, imaginary] = [values[2 * at], values[2 * at + 1]];
      const isNodata = real === nodata[0] && imaginary === nodata[1];
      return isNodata ? NaN : Math.atan2(imaginary, real);
    };
  }
  const [least, greatest] = level.valid?.map(Number) ?? [-Infinity, Infinity];
  return (at) => {
    const stored = values[at];
    const value = Number(stored) * scale + offset;
    const isValid = stored >= least && stored <= greatest && !nodata.includes(stored);
    return isValid && Number.isFinite(value) ? value : NaN;
  };
}

// What is drawn in one chunk's place: each band's values, and a function for the opacity.
async function readTile(variable, channel, level, row, col) {
  const channels = drawnChannels(variable, channel);
  const mask = variables.get(variable.mask)?.levels.find(({ number }) => number === level.number);
  const hasAlpha = variable.alpha !== null && channels[0].at(-1) !== variable.alpha;
  const [shown, alpha, ...stored] = await Promise.all([
    mask && readChunk(mask, [], row, col),
    hasAlpha && readChunk(level, [...channel.slice(0, -1), variable.alpha], row, col),
    ...channels.map((each) => readChunk(level, each, row, col)),
  ]);
  const isGraded = variable.bands && level.dtype === "uint8";
  const opacity = (at) => {
    if ((shown && !shown[at]) || (alpha && !alpha[at])) return 0;
    return alpha && isGraded ? alpha[at] : 255;
  };
  return { stored, opacity, bands: stored.map((values) => physical(level, values)) };
}

// A function that puts a cell's colour in `rgba`. The classes that it meets are added to `met`.
function painter(variable, channel, level, { bands, opacity }, rgba, met) {
  const steps = drawnChannels(variable, channel).map((each) => {
    const [low, high] = shownRange(variable, each, level);
    return (value) => Math.max(0, Math.min(255, Math.floor(((value - low) / (high - low)) * 256)));
  });
  if (variable.bands) {
    return (at) => {
      // A pixel with one band at nodata, such as a deep blue with no red, is still a pixel.
      for (let band = 0; band < 3; band++) {
        const value = bands[band](at);
        if (Number.isNaN(value)) continue;
        rgba[4 * at + band] = steps[band](value);
        rgba[4 * at + 3] = opacity(at);
      }
    };
  }
  const ramp = fromHex(scene.ramps[variable.ramp]);
  const colours = new Map(variable.classes?.map(([value, , colour]) => [value, colour]));
  return (at) => {
    const value = bands[0](at);
    if (Number.isNaN(value) || !opacity(at)) return;
    if (variable.classes) {
      met.add(Math.round(value));
      rgba.set(colours.get(Math.round(value)) ?? OTHER_CLASS, 4 * at);
    } else {
      const step = 3 * steps[0](value);
      for (let part = 0; part < 3; part++) rgba[4 * at + part] = ramp[step + part];
      rgba[4 * at + 3] = 255;
    }
  };
}

async function paintTile(variable, channel, level, row, col, met) {
  const [height, width] = level.chunk;
  const image = new ImageData(width, height);
  const rows = Math.min(height, level.shape[0] - row * height);
  const cols = Math.min(width, level.shape[1] - col * width);
  if (rows > 0 && cols > 0) {
    const tile = await readTile(variable, channel, level, row, col);
    const paint = painter(variable, channel, level, tile, image.data, met);
    for (let down = 0; down < rows; down++) {
      for (let across = 0; across < cols; across++) paint(down * width + across);
    }
  }
  return createImageBitmap(image);
}

const rounded = (value, digits) => String(Number(value.toPrecision(digits)));

// The fewest digits that name the stored number.
function storedText(level, value) {
  if (level.dtype !== "float32") return String(value);
  const digits = [6, 7, 8].find((n) => Math.fround(rounded(value, n)) === value);
  return rounded(value, digits ?? 9);
}

async function valueText(variable, channel, level, row, col) {
  const [height, width] = level.chunk;
  const position = [Math.floor(row / height), Math.floor(col / width)];
  const { stored, bands, opacity } = await readTile(variable, channel, level, ...position);
  const at = (row % height) * width + (col % width);
  const values = bands.map((band) => band(at));
  if (!opacity(at) || values.every(Number.isNaN)) return "no data";
  if (variable.mode === "phase") {
    const amplitude = Math.hypot(stored[0][2 * at], stored[0][2 * at + 1]);
    return `phase ${values[0].toFixed(3)}, amplitude ${rounded(amplitude, 6)}`;
  }
  const isPacked = level.packing[0] !== 1 || level.packing[1] !== 0;
  const texts = values.map((value, band) => {
    if (Number.isNaN(value)) return "no data";
    return isPacked ? rounded(value, 7) : storedText(level, stored[band][at]);
  });
  const name = variable.classes?.find(([value]) => value === values[0])?.[1];
  return `${texts.join(", ")} ${name || variable.units}`.trim();
}
