// The outline over a viewer's image, and the box, brush and polygon tools, for a pointer or the keyboard.

const MIN_DRAG_PIXELS = 6; // Screen pixels, as is the next.
const CLOSE_DISTANCE_PIXELS = 10;
const KEY_STEP_FRACTION = 0.02;
const RADIUS_STEP_FRACTION = 0.005;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MARKUP = `<svg class="drawing-layer" preserveAspectRatio="none" aria-hidden="true">
<path class="outline"/><path class="stroke"/><path class="shape"/><path class="cursor"/></svg>`;

export class DrawingLayer {
  tool = "pan";
  #viewer;
  #onShape;
  #svg;
  #points = [];
  #cursor = null;
  #isErasing = false;
  #brushSize = 1;
  #hasStarted = false; // Whether the current press set the shape's first point.

  /** `onShape` gets each finished shape as an action: { kind, points, radius, erase }. */
  constructor(viewer, onShape) {
    [this.#viewer, this.#onShape] = [viewer, onShape];
    viewer.stage.insertAdjacentHTML("beforeend", MARKUP);
    this.#svg = viewer.stage.lastElementChild;
    // The capture phase comes before the viewer's own handler, which pans with the arrow keys.
    viewer.port.parentElement.addEventListener("keydown", (event) => this.#handleKey(event), true);
    viewer.port.addEventListener("pointermove", (event) => this.#moveCursor(viewer.toImagePoint(event), false));
    viewer.port.addEventListener("pointerleave", () => this.#points.length || this.#moveCursor(null, false));
  }

  get hasOpenShape() {
    return this.#points.length > 0;
  }

  setOutline(path, isReviewed) {
    this.#svg.setAttribute("viewBox", `0 0 ${this.#viewer.size.join(" ")}`);
    this.#svg.firstElementChild.setAttribute("d", path);
    this.#svg.firstElementChild.classList.toggle("reviewed", isReviewed);
  }

  setBrush(size, isErasing) {
    [this.#brushSize, this.#isErasing] = [size, isErasing];
    this.#render();
  }

  setTool(tool) {
    this.tool = tool;
    const handlers = {
      onStart: (point) => {
        this.#hasStarted = !this.hasOpenShape;
        if (tool !== "polygon" && this.#hasStarted) this.#setPoint(point);
      },
      onMove: (point) => this.#moveCursor(point, true),
      onEnd: (point) => {
        // A click sets a box's first corner, so no drag is needed.
        const isClick = tool === "box" && this.#hasStarted && this.#isNearStart(point, MIN_DRAG_PIXELS);
        if (!isClick && (tool === "polygon" || this.hasOpenShape)) this.#setPoint(point);
      },
      onCancel: () => tool === "polygon" || this.cancelShape(),
    };
    this.#viewer.setTool(tool === "pan" ? null : handlers);
    this.cancelShape();
  }

  cancelShape() {
    this.#points = [];
    this.#render();
  }

  /** Removes a polygon's last vertex, or any other open shape. */
  undoPoint() {
    this.#points = this.tool === "polygon" ? this.#points.slice(0, -1) : [];
    this.#render();
  }

  closePolygon() {
    if (this.tool === "polygon" && this.#points.length > 2) this.#finishShape();
  }

  get #radius() {
    return Math.min(Math.max(this.#brushSize * RADIUS_STEP_FRACTION * Math.max(...this.#viewer.size), 0.5), 200);
  }

  get #screenScale() {
    return this.#viewer.stage.clientWidth / this.#viewer.size[0];
  }

  #isNearStart([x, y], screenPixels) {
    const [start] = this.#points;
    return Boolean(start) && Math.hypot(x - start[0], y - start[1]) * this.#screenScale < screenPixels;
  }

  #setPoint(point) {
    this.#cursor = point;
    if (this.tool === "polygon" && this.#points.length > 2 && this.#isNearStart(point, CLOSE_DISTANCE_PIXELS)) {
      return this.#finishShape();
    }
    this.#points.push(point);
    if (this.tool !== "polygon" && this.#points.length > 1) this.#finishShape();
    else this.#render();
  }

  #finishShape() {
    const shape = { kind: this.tool, points: this.#points, radius: this.#radius, erase: this.#isErasing };
    this.cancelShape();
    this.#onShape(shape);
  }

  #moveCursor(point, extendsStroke) {
    this.#cursor = point;
    if (extendsStroke && this.tool === "brush" && this.hasOpenShape) this.#points.push(point);
    this.#render();
  }

  #handleKey(event) {
    if (this.tool === "pan" || event.ctrlKey || event.metaKey || event.altKey) return;
    const { size, zoom, port, stage } = this.#viewer;
    const { x, y, width, height } = port.getBoundingClientRect();
    const cursor = this.#cursor ?? this.#viewer.toImagePoint({ clientX: x + width / 2, clientY: y + height / 2 });
    if (event.key in DIRECTIONS) {
      const step = event.shiftKey ? 1 : Math.max((KEY_STEP_FRACTION * Math.max(...size)) / zoom, 1);
      const point = cursor.map((value, axis) => Math.min(Math.max(value + step * DIRECTIONS[event.key][axis], 0), size[axis]));
      this.#moveCursor(point, true);
      port.scrollTo((point[0] / size[0]) * stage.clientWidth - width / 2, (point[1] / size[1]) * stage.clientHeight - height / 2);
    } else if (event.key === " ") {
      if (!event.repeat) this.#setPoint(cursor);
    } else if (event.key === "Enter") this.closePolygon();
    else if (event.key === "Escape") this.cancelShape();
    else return;
    event.preventDefault();
  }

  #render() {
    const [, stroke, shape, cursor] = this.#svg.children;
    const [start] = this.#points;
    const [x, y] = this.#cursor ?? start ?? [];
    const [width, height] = this.#viewer.size;
    const radius = this.#radius;
    const line = start ? `M${start} ${this.#points.join(" ")}` : "";
    const shapes = start ? { box: `M${start}H${x}V${y}H${start[0]}Z`, polygon: `${line} ${x},${y}` } : {};
    const arm = 6 / (this.#screenScale || 1);
    const cursors = {
      // Lines across the image show where the box's sides will touch the lesion.
      box: `M0,${y}H${width}M${x},0V${height}`,
      brush: `M${x - radius},${y}a${radius},${radius} 0 1 0 ${2 * radius},0a${radius},${radius} 0 1 0 ${-2 * radius},0`,
      polygon: `M${x - arm},${y}H${x + arm}M${x},${y - arm}V${y + arm}`,
    };
    stroke.setAttribute("d", this.tool === "brush" ? line : "");
    stroke.setAttribute("stroke-width", 2 * radius);
    shape.setAttribute("d", shapes[this.tool] ?? "");
    cursor.setAttribute("d", (this.#cursor && cursors[this.tool]) ?? "");
    this.#svg.classList.toggle("erasing", this.#isErasing && this.tool !== "box");
  }
}
