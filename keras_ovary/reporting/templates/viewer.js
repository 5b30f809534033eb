// The image viewer of every page. Served at /shared/viewer.js, and inlined into self-contained pages, so it imports nothing.
//
// Zoom: the buttons, + and -, Ctrl with the wheel, or a pinch. Pan: drag, swipe, the scroll bars or the arrow keys.
// Panning is native scrolling, so a swipe on an image that fits scrolls the page.

const MAX_ZOOM = 16;
const ZOOM_STEP = 1.5;
const PAN_STEP_PIXELS = 60;
const MIN_DRAG_PIXELS = 6; // Screen pixels; less is a click.
const VIEWER_MARKUP = `
<div class="viewer-frame"><div class="viewer-port" tabindex="0" role="group">
  <div class="viewer-stage"><img alt=""><div class="viewer-box" hidden></div></div>
</div></div>
<div class="row viewer-controls">
  <button type="button" aria-label="Zoom out" title="Zoom out (-)">\u2212</button>
  <button type="button" aria-label="Zoom in" title="Zoom in (+)">+</button>
  <button type="button" title="Reset zoom, brightness and contrast (Home)">Reset view</button>
  <label>Brightness <input type="range" min="50" max="300" step="10" value="100" autocomplete="off"></label>
  <label>Contrast <input type="range" min="50" max="300" step="10" value="100" autocomplete="off"></label>
</div>`;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class ImageViewer {
  /** Covers the image at any zoom. A canvas or an SVG that is appended to it is stretched over the image. */
  stage;
  /** The scrolling element, which takes the keyboard focus. */
  port;
  image;
  zoom = 1;
  #size = null;
  #layers = new Map();
  #box;
  #sliders;
  #tool = null;
  #drag = null;
  #pinch = null;

  /** Inserts the image area and its controls into `container`, before its child `before` or else at the end. */
  constructor(container, before = null) {
    const { content } = Object.assign(document.createElement("template"), { innerHTML: VIEWER_MARKUP });
    const selectors = [".viewer-port", ".viewer-stage", "img", ".viewer-box"];
    const [zoomOut, zoomIn, reset] = content.querySelectorAll("button");
    [this.port, this.stage, this.image, this.#box] = selectors.map((selector) => content.querySelector(selector));
    this.#sliders = [...content.querySelectorAll("input")];
    container.classList.add("viewer");
    container.insertBefore(content, before);

    zoomOut.onclick = () => this.zoomBy(1 / ZOOM_STEP);
    zoomIn.onclick = () => this.zoomBy(ZOOM_STEP);
    reset.onclick = () => this.resetView();
    for (const slider of this.#sliders) slider.oninput = () => this.#applyFilter();
    this.image.addEventListener("load", () => {
      this.stage.style.setProperty("--ratio", this.image.naturalWidth / this.image.naturalHeight);
    });
    this.port.ariaLabel = "Image viewer: + and - zoom, arrow keys pan, Home resets";
    this.port.addEventListener("keydown", (event) => this.#handleKey(event));
    this.port.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
      this.port.addEventListener(type, (event) => this.#handlePointer(event));
    }
    for (const type of ["touchstart", "touchmove", "touchend", "touchcancel"]) {
      this.port.addEventListener(type, (event) => this.#handleTouch(event), { passive: false });
    }
  }

  /** `size` is the [width, height] in which points and boxes are given; by default that of the image at `url`. */
  setImage(url, description, size = null) {
    this.#size = size;
    this.image.alt = description;
    if (url) this.image.src = url;
    else this.image.removeAttribute("src");
  }

  get size() {
    return this.#size ?? [this.image.naturalWidth, this.image.naturalHeight];
  }

  /** A transparent image over the scan, unaffected by brightness and contrast. Layers stack in order of first use. */
  setLayer(description, url) {
    if (!this.#layers.has(description)) {
      this.#layers.set(description, this.stage.insertBefore(Object.assign(new Image(), { alt: description }), this.#box));
    }
    const layer = this.#layers.get(description);
    layer.hidden = !url;
    if (url) layer.src = url;
    else layer.removeAttribute("src");
  }

  /** Shows [x, y, width, height], or no box for null. */
  setBox(box) {
    this.#box.hidden = !box;
    ["left", "top", "width", "height"].forEach((property, index) => {
      if (box) this.#box.style[property] = `${(100 * box[index]) / this.size[index % 2]}%`;
    });
  }

  /**
   * While a tool is set, one finger or the left button draws; two fingers or the middle button still pan.
   * A tool has any of onStart, onMove and onEnd, each called with ([x, y], event), and onCancel. null restores panning.
   */
  setTool(tool) {
    this.#cancelDrag();
    this.#tool = tool;
    this.port.classList.toggle("drawing", Boolean(tool));
  }

  /** The event's [x, y] in pixels of `size`, not rounded, and clamped to the image. */
  toImagePoint({ clientX, clientY }) {
    const { left, top, width, height } = this.stage.getBoundingClientRect();
    const fractions = [(clientX - left) / width, (clientY - top) / height];
    return fractions.map((fraction, axis) => clamp(fraction, 0, 1) * this.size[axis]);
  }

  /** The image point under `anchor`, a position in the window, stays there. By default it is the viewer's centre. */
  zoomBy(factor, anchor = null) {
    const port = this.port.getBoundingClientRect();
    const { clientX, clientY } = anchor ?? { clientX: port.x + port.width / 2, clientY: port.y + port.height / 2 };
    const before = this.stage.getBoundingClientRect();
    this.zoom = clamp(Number((this.zoom * factor).toFixed(4)), 1, MAX_ZOOM);
    this.stage.style.setProperty("--zoom", this.zoom);
    this.port.classList.toggle("zoomed", this.zoom > 1);
    const after = this.stage.getBoundingClientRect();
    this.port.scrollBy(
      after.x + ((clientX - before.x) * after.width) / before.width - clientX,
      after.y + ((clientY - before.y) * after.height) / before.height - clientY,
    );
  }

  resetView() {
    this.zoomBy(0);
    for (const slider of this.#sliders) slider.value = slider.defaultValue;
    this.#applyFilter();
  }

  #applyFilter() {
    const [brightness, contrast] = this.#sliders.map((slider) => slider.value);
    this.image.style.filter = `brightness(${brightness}%) contrast(${contrast}%)`;
  }

  // A page can tell by `defaultPrevented` that the viewer has used a key.
  #handleKey(event) {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    const factor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP }[event.key];
    const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (factor) this.zoomBy(factor);
    else if (event.key === "Home") this.resetView();
    else if (direction && this.zoom > 1) this.port.scrollBy(...direction.map((sign) => sign * PAN_STEP_PIXELS));
    else return;
    event.preventDefault();
  }

  // A trackpad reports a pinch as Ctrl with the wheel.
  #handleWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 40, -1, 1), event);
  }

  #handlePointer(event) {
    if (event.type === "pointerdown") return this.#startDrag(event);
    if (event.pointerId !== this.#drag?.event.pointerId) return;
    if (event.type === "pointercancel") return this.#cancelDrag();
    const { tool, event: previous } = this.#drag;
    const isEnd = event.type === "pointerup";
    this.#drag = isEnd ? null : { tool, event };
    if (tool) tool[isEnd ? "onEnd" : "onMove"]?.(this.toImagePoint(event), event);
    else this.port.scrollBy(previous.clientX - event.clientX, previous.clientY - event.clientY);
  }

  #startDrag(event) {
    this.#cancelDrag();
    const tool = event.button === 0 ? this.#tool : null;
    const isOnScrollBar = event.offsetX >= this.port.clientWidth || event.offsetY >= this.port.clientHeight;
    if (!event.isPrimary || event.button > 1 || (event.target === this.port && isOnScrollBar)) return;
    if (!tool && event.pointerType !== "mouse") return;
    if (event.button === 1) event.preventDefault();
    this.port.setPointerCapture(event.pointerId);
    this.#drag = { tool, event };
    tool?.onStart?.(this.toImagePoint(event), event);
  }

  #cancelDrag() {
    const tool = this.#drag?.tool;
    this.#drag = null;
    tool?.onCancel?.();
  }

  #handleTouch(event) {
    const [first, second] = event.touches;
    const previous = this.#pinch;
    this.#pinch = second && {
      clientX: (first.clientX + second.clientX) / 2,
      clientY: (first.clientY + second.clientY) / 2,
      distance: Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY) || 1,
    };
    if (!this.#pinch) return;
    if (event.cancelable) event.preventDefault();
    if (!previous) return;
    this.zoomBy(this.#pinch.distance / previous.distance, previous);
    this.port.scrollBy(previous.clientX - this.#pinch.clientX, previous.clientY - this.#pinch.clientY);
  }
}

/** A tool that drags a box. `onBox` gets [x, y, width, height] in whole pixels, or null for a click or a cancelled drag. */
export function createBoxTool(viewer, onBox) {
  let start = null;
  const computeBox = (point, event) => {
    const [[x0, y0], [x1, y1]] = [start.point, point].map((corner) => corner.map(Math.round));
    const distance = Math.hypot(event.clientX - start.event.clientX, event.clientY - start.event.clientY);
    return distance < MIN_DRAG_PIXELS ? null : [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)];
  };
  return {
    onStart: (point, event) => (start = { point, event }),
    onMove: (point, event) => viewer.setBox(computeBox(point, event)),
    onEnd: (point, event) => onBox(computeBox(point, event)),
    onCancel: () => onBox(null),
  };
}
