// The map, its pickers and its key. Users' text enters the page through textContent only.

const MOST_TILES = 1024;
const state = { variable: null, channel: [], pointer: null };
let map, layer, plane;

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function report(error) {
  Object.assign(byId("problem"), { textContent: error?.message ?? "", hidden: !error });
}

// From the grid's coordinates to longitude and latitude, if proj4 gets the known point right.
function toDegrees(grid) {
  try {
    proj4.defs("store", grid.wkt);
    const { forward } = proj4("store", "WGS84");
    const [x, y, lon, lat] = grid.check;
    const found = forward([x, y]);
    const east = ((found[0] - lon + 540) % 360) - 180;
    return Math.hypot(east, found[1] - lat) < 0.005 ? forward : null;
  } catch {
    return null;
  }
}

// The plane on which a grid is drawn, with row 0 on top. For a north-up grid it is the CRS's own.
function planeOf(grid) {
  const [a, b, c, d, e, f] = grid.transform;
  const [width, height] = [Math.hypot(a, d), Math.hypot(b, e)];
  const cell = ([x, y]) => [(f - y) / height, (x - c) / width];
  const position = (point) => {
    const [row, col] = cell(point);
    return [a * col + b * row + c, d * col + e * row + f];
  };
  const forward = toDegrees(grid);
  const degrees = (point) => {
    try {
      const [lon, lat] = forward(position(point));
      return Math.abs(lat) <= 90 ? [((lon + 540) % 360) - 180, lat] : null;
    } catch {
      return null;
    }
  };
  const metres = (resolution, [x, y]) => {
    const ends = [degrees([x, y]), degrees([x + resolution, y])];
    return (ends.every(Boolean) && ol.sphere.getDistance(...ends)) || resolution;
  };
  return {
    grid, width, height, cell, position, degrees,
    hasScale: Boolean(forward),
    isRotated: Boolean(b || d),
    extent: [c, f - grid.shape[0] * height, c + grid.shape[1] * width, f],
    projection: new ol.proj.Projection({ code: "store", units: "m", getPointResolution: metres }),
  };
}

function showPlane(grid) {
  plane = planeOf(grid);
  const { extent, projection } = plane;
  const side = Math.max(...ol.extent.getSize(extent));
  const limits = { maxResolution: side / 128, minResolution: Math.min(plane.width / 64, side / 2048) };
  const view = new ol.View({
    projection, extent, ...limits, constrainOnlyCenter: true, enableRotation: false,
  });
  const whole = ol.extent.buffer(extent, side / 50);
  map.setView(view);
  view.fit(whole);
  map.getControls().clear();
  map.addControl(new ol.control.Zoom());
  map.addControl(new ol.control.ZoomToExtent({ extent: whole, label: "□", tipLabel: "Show all" }));
  if (plane.hasScale) map.addControl(new ol.control.ScaleLine());
}

// A tile is a chunk, and the tile grid's zoom counts levels from the coarsest.
function draw() {
  const { variable, channel } = state;
  const levels = [...variable.levels].reverse();
  const tileGrid = new ol.tilegrid.TileGrid({
    extent: plane.extent,
    origin: ol.extent.getTopLeft(plane.extent),
    resolutions: levels.map((level) => plane.width * level.factor),
    tileSizes: levels.map(({ chunk }) => [chunk[1], (chunk[0] * plane.height) / plane.width]),
  });
  const met = new Set();
  const loader = (z, col, row) =>
    paintTile(variable, channel, levels[z], row, col, met).catch((error) => {
      if (layer.getSource() === source) report(error);
      state.hasFailed = true;
      throw error;
    });
  const source = new ol.source.ImageTile({
    loader, tileGrid, projection: plane.projection, interpolate: false, transition: 0, wrapX: false,
  });
  // A pyramid without coarse levels would be fetched whole.
  const [{ chunk, shape, factor }] = levels;
  const isVast = (shape[0] / chunk[0]) * (shape[1] / chunk[1]) > MOST_TILES;
  layer.setMaxResolution(isVast ? 4 * factor * plane.width : Infinity);
  byId("note").textContent = [
    plane.isRotated && "The grid is rotated. It is drawn along its rows, so north is not up.",
    isVast && "The pyramid has no coarse level: zoom in to see it.",
  ].filter(Boolean).join(" ");
  Object.assign(state, { met, hasFailed: false });
  report(null);
  layer.setSource(source);
  showKey();
  showValue();
  saveView();
}

function levelInSight() {
  const zoom = layer.getSource().getTileGrid().getZForResolution(map.getView().getResolution());
  return state.variable.levels.at(-1 - zoom);
}

function showKey() {
  const { variable, channel, met } = state;
  byId("key").hidden = Boolean(variable.bands);
  byId("quantity").textContent = variable.quantity;
  byId("ramp").hidden = Boolean(variable.classes);
  // A palette has 256 colours, of which few are used.
  const listed = (variable.classes ?? []).filter(([value, name]) => name || met.has(value));
  const hasOthers = [...met].some((value) => !listed.some(([known]) => known === value));
  const entries = [...listed, ...(hasOthers ? [[null, "other", OTHER_CLASS]] : [])];
  byId("legend").replaceChildren(
    ...entries.map(([value, name, [red, green, blue, alpha]]) => {
      const [entry, swatch] = [element("li", name.replaceAll("_", " ") || value), element("i")];
      swatch.style.background = `rgb(${red} ${green} ${blue} / ${alpha / 255})`;
      entry.prepend(swatch);
      return entry;
    }),
  );
  const ramp = fromHex(scene.ramps[variable.ramp]);
  const bar = new ImageData(256, 1);
  bar.data.forEach((_, at) => (bar.data[at] = at % 4 < 3 ? ramp[at - (at >> 2)] : 255));
  byId("bar").getContext("2d").putImageData(bar, 0, 0);
  const [low, high] = shownRange(variable, channel, levelInSight());
  const extra = Math.ceil(Math.log10(Math.max(Math.abs(low), Math.abs(high)) / (high - low)));
  const digits = Math.min(17, 3 + Math.max(0, extra));
  const ticks = [low, (low + high) / 2, high].map((tick) => element("span", rounded(tick, digits)));
  byId("ticks").replaceChildren(...ticks);
}

async function showValue() {
  const { variable, channel, pointer } = state;
  const asked = (state.asked = {});
  const level = levelInSight();
  const cell = pointer ? plane.cell(pointer).map((at) => Math.floor(at / level.factor)) : [-1];
  let [value, place] = ["", ""];
  if (cell.every((at, axis) => at >= 0 && at < level.shape[axis])) {
    value = await valueText(variable, channel, level, ...cell).catch(() => "not read");
    const decimals = Math.max(0, 1 - Math.floor(Math.log10(plane.width)));
    const [x, y] = plane.position(pointer).map((at) => at.toFixed(decimals));
    const [lon, lat] = plane.degrees(pointer) ?? [];
    const angle = (at, sides) => `${Math.abs(at).toFixed(5)}° ${sides[Number(at < 0)]}`;
    place = lon === undefined ? `x ${x}, y ${y}` : `${angle(lat, "NS")}, ${angle(lon, "EW")}`;
    const origin = level.number ? `level ${level.number}, ${variable.method}` : "full resolution";
    place += `\n${origin}; row ${cell[0]}, column ${cell[1]}`;
  }
  if (asked !== state.asked) return;
  byId("value").textContent = value;
  byId("place").textContent = place;
}

// A menu, with a slider for an axis that has an order.
function picker(name, labels, index, hasSlider, picked) {
  const box = element("label", "", { className: "picker" });
  const inputs = [element("select", "", { name })];
  labels.forEach((label, at) => inputs[0].add(new Option(label, at)));
  if (hasSlider) {
    inputs.push(element("input", "", { type: "range", max: labels.length - 1, ariaLabel: name }));
  }
  for (const input of inputs) {
    input.value = index;
    input.addEventListener(input.type === "range" ? "input" : "change", () => {
      for (const other of inputs) other.value = input.value;
      picked(Number(input.value));
    });
  }
  box.append(element("span", name), ...inputs);
  return box;
}

// The label of each channel axis that has a picker, by dimension.
function chosenLabels() {
  const { variable, channel } = state;
  const axes = variable.axes.slice(0, variable.bands ? -1 : undefined);
  return new Map(axes.map((axis, dim) => [axis.dim, labelsOf(axis)[channel[dim]]]));
}

function showVariable(variable, wanted) {
  state.variable = variable;
  state.channel = variable.axes.map((axis, dim) => {
    const index = labelsOf(axis).indexOf(wanted.get(axis.dim));
    return index < 0 ? variable.channel[dim] : index;
  });
  const grid = scene.grids[variable.grid];
  if (grid !== plane?.grid) showPlane(grid);
  const pickers = [...chosenLabels().keys()].map((name, dim) => {
    const axis = variable.axes[dim];
    const labels = labelsOf(axis);
    if (labels.length < 2 && axis.dim === "band") return "";
    const hasSlider = labels.length > (axis.time ? 1 : 12);
    return picker(name, labels, state.channel[dim], hasSlider, (index) => {
      state.channel = state.channel.map((at, each) => (each === dim ? index : at));
      draw();
    });
  });
  const keys = [...variables.keys()];
  if (keys.length > 1) {
    const picked = (index) => showVariable(variables.get(keys[index]), chosenLabels());
    state.menu ??= picker("variable", keys, 0, false, picked);
    state.menu.querySelector("select").value = keys.indexOf(variable.key);
    if (!state.menu.isConnected) byId("pickers").append(state.menu);
  }
  for (const old of [...byId("pickers").children]) if (old !== state.menu) old.remove();
  byId("pickers").append(...pickers.filter(Boolean));
  const [rows, cols] = grid.shape.map((size) => size.toLocaleString("en"));
  byId("facts").textContent =
    `${cols} × ${rows} pixels of ${variable.levels[0].dtype}\n` +
    `Levels: ${variable.levels.length}, by ${variable.method}\nCRS: ${grid.crs}`;
  draw();
}

// Channels go by label, so that a link still shows its date after earlier ones are added.
function saveView() {
  clearTimeout(state.saving);
  state.saving = setTimeout(() => {
    const view = map.getView();
    const at = [...view.getCenter(), view.getResolution()].map((n) => rounded(n, 10));
    const saved = new URLSearchParams({ variable: state.variable.key, at: at.join("_") });
    for (const [dim, label] of chosenLabels()) saved.set(`.${dim}`, label);
    history.replaceState(null, "", `#${saved}`);
  }, 150);
}

function restoreView() {
  const saved = new URLSearchParams(location.hash.slice(1));
  const labels = [...saved].filter(([key]) => key[0] === ".");
  const wanted = new Map(labels.map(([key, label]) => [key.slice(1), label]));
  showVariable(variables.get(saved.get("variable")) ?? variables.get(scene.first), wanted);
  const [x, y, resolution] = (saved.get("at") ?? "").split("_").map(Number);
  if ([x, y, resolution].every(Number.isFinite) && resolution > 0) {
    map.getView().setResolution(resolution);
    map.getView().setCenter([x, y]);
  }
}

async function start() {
  byId("details").open = innerWidth > 700;
  if (!globalThis.ol || !globalThis.proj4) throw new Error(NO_LIBRARY);
  for (const name of variables.get(scene.first).codecs) if (byId(`library-${name}`)) decoder(name);
  await findStore();
  layer = new ol.layer.Tile();
  map = globalThis.geozarrMap = new ol.Map({ target: "map", layers: [layer], controls: [] });
  restoreView();
  addEventListener("hashchange", restoreView);
  map.on(["pointermove", "click"], (event) => {
    state.pointer = event.coordinate;
    if (!event.dragging) showValue();
  });
  map.on("movestart", () => state.hasFailed && draw());
  map.on("moveend", () => [saveView, showValue, showKey].forEach((refresh) => refresh()));
  map.on("loadend", showKey);
}

start().catch(report);
