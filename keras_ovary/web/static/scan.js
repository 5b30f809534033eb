// The current scan in the viewer: its layers, its slice slider and its box.

import { getElement, createElement, formatLabel, showText } from "/shared/dom.js";
import { ImageViewer, createBoxTool } from "/shared/viewer.js";

// In stacking order.
const LAYERS = { heat: "Heat map", attention: "Attention map", parts: "Components", outline: "Predicted outline" };
const viewer = new ImageViewer(getElement("viewer"), getElement("legend"));
const form = getElement("box-form");
const fields = [...form.querySelectorAll("input")];
const [slider, drawButton] = ["slice", "draw-box"].map(getElement);
let scan = null;

export function showScan(selectedScan) {
  const isOtherScan = scan !== selectedScan;
  scan = selectedScan;
  getElement("viewer").hidden = !scan;
  if (!scan) {
    viewer.setImage(null, "");
    for (const description of Object.values(LAYERS)) viewer.setLayer(description, null);
    return;
  }
  getElement("scan-name").textContent = scan.name;
  getElement("slices").hidden = scan.frames === 1;
  slider.max = scan.frames;
  slider.value = scan.frame + 1;
  showFrame();
  // A response never rewrites the fields, in which the user may be typing.
  if (isOtherScan) {
    viewer.resetView();
    setDrawingTool(null);
    fillFields(scan.boxText);
    showBox();
  }
}

function showFrame() {
  const frameLabel = `${scan.kind === "volume" ? "Slice" : "Sampled frame"} ${scan.frame + 1} of ${scan.frames}`;
  getElement("slice-label").textContent = frameLabel;
  viewer.setImage(scan.pictures.scan[scan.frame], `The scan ${scan.name}`, [scan.width, scan.height]);
  for (const [name, description] of Object.entries(LAYERS)) {
    const toggle = document.querySelector(`[data-layer=${name}]`);
    const frames = scan.result?.pictures[name];
    const isEnabled = Boolean(frames) && toggle.control.checked;
    toggle.hidden = !frames;
    viewer.setLayer(description, isEnabled ? frames[scan.frame] : null);
    if (name !== "outline") getElement(`legend-${name}`).hidden = !isEnabled;
  }
  if (scan.result?.pictures) showLegends(scan.result);
}

function showLegends({ heat_class: heatClass, heat_colour: heatColour, part_colours: partColours }) {
  const [swatch, meaning] = getElement("legend-heat").children;
  swatch.className = `swatch ${heatColour === "red" ? "critical" : "neutral"}`;
  meaning.textContent = `${heatColour === "red" ? "Red" : "Blue"} speaks for ${formatLabel(heatClass ?? "")}`;
  const grades = Object.entries(partColours).map(([name, colour]) => {
    const entry = createElement("span", name);
    entry.prepend(Object.assign(createElement("i", ""), { className: "swatch" }));
    entry.firstChild.style.background = `rgb(${colour})`;
    return entry;
  });
  getElement("legend-parts").replaceChildren("Against the surrounding tissue:", ...grades);
}

function fillFields(values) {
  fields.forEach((field, index) => (field.value = values?.[index] ?? ""));
}

function showBox() {
  viewer.setBox(scan.box);
  showText("box-error", scan.boxError);
  for (const field of fields) field.ariaInvalid = String(Boolean(scan.boxError));
}

function setDrawingTool(tool) {
  viewer.setTool(tool);
  drawButton.ariaPressed = String(Boolean(tool));
}

function findBoxError(values, minSize) {
  if (!values.every(Boolean)) return "Give all of x, y, width and height, or clear the box.";
  const invalid = values.findIndex((value) => !/^\d+$/.test(value));
  if (invalid >= 0) return `${fields[invalid].name} must be a whole number of pixels, not negative; got ${values[invalid]}.`;
  const [x, y, width, height] = values.map(Number);
  if (Math.min(width, height) < minSize) return `The box must be at least ${minSize} × ${minSize} pixels; got ${width} × ${height}.`;
  const isInside = x + width <= scan.width && y + height <= scan.height;
  return isInside ? "" : `The box reaches outside the scan, which is ${scan.width} × ${scan.height} pixels.`;
}

/** Keeps the current scan's `box`, `boxText` and `boxError` equal to the fields, and calls `onChange(isTyping)`. */
export function watchBox(model, onChange) {
  const readFields = (isTyping) => {
    const values = fields.map((field) => field.value.trim());
    const isEmpty = !values.some(Boolean);
    scan.boxText = values;
    scan.boxError = isEmpty ? "" : findBoxError(values, model.min_box_size);
    scan.box = isEmpty || scan.boxError ? null : values.map(Number);
    showBox();
    onChange(isTyping);
  };
  const boxTool = createBoxTool(viewer, (box) => {
    if (!box) return showBox();
    setDrawingTool(null);
    fillFields(box);
    readFields(false);
  });
  getElement("box-hint").textContent = model.needs.includes("box") ? "round the lesion" : "for a region of interest";
  drawButton.onclick = () => setDrawingTool(drawButton.ariaPressed === "true" ? null : boxTool);
  form.oninput = () => readFields(true);
  getElement("clear-box").onclick = () => {
    fillFields(null);
    readFields(false);
  };
}

getElement("viewer").onkeydown = (event) => {
  if (event.key === "Escape") setDrawingTool(null);
};
getElement("layers").onchange = showFrame;
slider.oninput = () => {
  scan.frame = slider.valueAsNumber - 1;
  showFrame();
};
