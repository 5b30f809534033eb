// The page of `annotate`. The server holds all state; this shows one frame and prefetches the next.

import { createElement, formatLabel, getElement, showText } from "/shared/dom.js";
import { ImageViewer } from "/shared/viewer.js";
import { callApi, connect } from "/static/api.js";
import { DrawingLayer } from "/static/drawing.js";

// A review sooner than this after a frame appears is the second half of a double press.
const MIN_VIEW_MS = 500;
const PROGRESS_INTERVAL_MS = 3000;
const TOOL_HELP = {
  box: "Drag a box that touches the lesion on all four sides, or click two corners. It replaces the outline.",
  brush: "Paint to add to the outline, or tick Erase to remove from it.",
  polygon: "Click each vertex, then the first again. The area is added or erased; Clear first to replace the outline.",
  pan: "Drag to move a zoomed image. On a touch screen, two fingers move and zoom with any tool.",
};
const SHORTCUTS = {
  a: "accept", n: "no-lesion", s: "skip", u: "undo", b: "box", d: "brush", p: "polygon", m: "pan", c: "clear", e: "erase", h: "hide",
};
const REVIEW_MESSAGES = { accept: "accepted", no_lesion: "no lesion", no_lesion_elsewhere: "no lesion on the remaining slices" };

const viewer = new ImageViewer(getElement("viewer"));
const drawing = new DrawingLayer(viewer, applyEdit);
const skippedIds = new Set();
let current = null; // The frame on the screen.
let shownAt = Infinity;
let prefetched = null; // { promise, frame }: what follows the current frame's review.
let undoIds = []; // The scan of each action that this tab has sent.
const revisions = new Map(); // Each scan's revision after this tab's last action on it.
let queue = Promise.resolve();
let taskCount = 0;
let failureCount = 0;

/** Tasks run in order. A failure drops those behind it, since they were meant for another outline. */
function enqueue(task) {
  const expectedFailureCount = failureCount;
  getElement("main").ariaBusy = String(++taskCount > 0);
  queue = queue.then(async () => {
    try {
      showText("error", failureCount === expectedFailureCount ? "" : getElement("error").textContent);
      if (failureCount === expectedFailureCount) await task();
    } catch (error) {
      failureCount++;
      if (error.status === 409) undoIds = [];
      showText("error", error.message);
      // The server may hold another outline than the screen does.
      if (current && error.status > 0 && error.status !== 422) await openScan(current.id, current.frame).catch(() => {});
    } finally {
      getElement("main").ariaBusy = String(--taskCount > 0);
    }
  });
}

async function preloadImage(frame) {
  if (frame) await Object.assign(new Image(), { src: frame.image }).decode();
  return frame;
}

const fetchFrame = (id, index) => callApi(`scans/${id}${index === undefined ? "" : `?frame=${index}`}`).then(preloadImage);
const fetchNextScan = (...ids) => callApi(`next?skip=${[...skippedIds, ...ids]}`).then(({ frame }) => preloadImage(frame));
const openScan = async (id, index) => showFrame(await fetchFrame(id, index));

async function postAction(frame, action) {
  const body = JSON.stringify({ ...action, frame: frame.frame, revision: frame.revision });
  const result = await callApi(`scans/${frame.id}/actions`, { method: "POST", body });
  if (action.kind === "undo") undoIds.pop();
  else undoIds.push(frame.id);
  revisions.set(frame.id, result.revision);
  updateProgress();
  return result;
}

function prefetchNext() {
  const others = current.pending_frames.filter((index) => index !== current.frame);
  const index = others.find((other) => other > current.frame) ?? others[0];
  const entry = { promise: index === undefined ? fetchNextScan(current.id) : fetchFrame(current.id, index) };
  entry.promise.then((frame) => (entry.frame = frame), () => {});
  prefetched = entry;
}

async function showFrame(frame, shouldPrefetch = true) {
  const [previous, hadFocus] = [current, document.activeElement];
  [current, shownAt] = [frame, Infinity];
  drawing.cancelShape();
  getElement("loading").hidden = true;
  getElement("hide").checked = false;
  if (frame) viewer.setImage(frame.image, `Scan ${frame.id}`, frame.size);
  if (frame?.id !== previous?.id) {
    viewer.zoomBy(0);
    getElement("name").open = false;
    showText("name-text", "");
  }
  renderState();
  if (!frame) {
    getElement("unreadable").open = true;
    updateProgress();
    return getElement("finished-title").focus();
  }
  viewer.setBox(frame.box);
  if (!previous || hadFocus.disabled) viewer.port.focus({ preventScroll: true });
  if (shouldPrefetch) prefetchNext();
  await viewer.image.decode();
  shownAt = performance.now();
}

function describeOutline({ pending_frames, frame, mask, is_edited, is_given }) {
  if (!pending_frames.includes(frame)) return is_given && !is_edited ? "Given in the table" : mask ? "Accepted" : "No lesion";
  if (is_edited || is_given) return "Edited, not yet accepted";
  return mask ? "The model's proposal, not reviewed" : "No proposal";
}

function renderState() {
  const pendingCount = current?.pending_frames.length;
  getElement("viewer").hidden = getElement("tools").disabled = getElement("name").hidden = !current;
  getElement("finished").hidden = Boolean(current);
  getElement("no-lesion").disabled = getElement("skip").disabled = !current;
  getElement("accept").disabled = getElement("clear").disabled = !current?.mask;
  getElement("no-lesion-elsewhere").hidden = !(current?.frame_count > 1 && pendingCount);
  showText("reason", current?.reason && !current.action_count ? `${current.reason} Draw a box round any lesion.` : "");
  if (!current) {
    getElement("show-skipped").hidden = !skippedIds.size;
    showText("finished-title", skippedIds.size ? "Only skipped scans remain" : "Every readable scan is reviewed");
    return showText("finished-text", "Stop the server with Ctrl+C, and give the table to keras-ovary run.");
  }
  const { id, frame, frame_count, path, pending_frames, outlined_frames } = current;
  drawing.setOutline(getElement("hide").checked ? "" : path, !pending_frames.includes(frame));
  showText("scan-title", `Scan ${id}${frame_count > 1 ? `, slice ${frame + 1} of ${frame_count}` : ""}`);
  showText("scan-state", describeOutline(current));
  getElement("slices").hidden = frame_count === 1;
  Object.assign(getElement("slice"), { max: frame_count, value: frame + 1 });
  showText("slice-state", `${pendingCount} to review, ${outlined_frames.length} with an outline`);
  getElement("no-lesion-elsewhere").textContent = `No lesion on the unreviewed slices (${pendingCount})`;
}

function renderProgress({ counts, unprepared_count, errors, table, model }) {
  const { pending = 0, unreadable = 0, ...reviewed } = counts;
  const reviewedCount = Object.values(reviewed).reduce((sum, count) => sum + count, 0);
  const parts = Object.entries(reviewed).map(([status, count]) => `${count} ${formatLabel(status)}`);
  const backlog = unprepared_count ? ` ${unprepared_count} still to prepare.` : "";
  Object.assign(getElement("progress"), { max: reviewedCount + pending || 1, value: reviewedCount });
  showText("counts", `${reviewedCount} of ${reviewedCount + pending} done${parts.length ? `: ${parts.join(", ")}` : ""}.${backlog}`);
  showText("table", table);
  showText("organ", model.organ && `Model for: ${model.organ}`);
  getElement("synthetic").hidden = !model.synthetic;
  getElement("unreadable").hidden = !unreadable;
  showText("unreadable-count", `Unreadable scans: ${unreadable}`);
  const list = getElement("unreadable-list");
  if (list.children.length !== errors.length) list.replaceChildren(...errors.map((error) => createElement("li", error)));
  return unprepared_count;
}

// A failure shows with the next action.
const updateProgress = () => callApi("progress").then(renderProgress, () => 0);

async function pollProgress() {
  if (await updateProgress()) setTimeout(pollProgress, PROGRESS_INTERVAL_MS);
}

function applyEdit(action) {
  const { id, frame } = current;
  enqueue(async () => {
    if (current?.id !== id || current.frame !== frame) return;
    Object.assign(current, await postAction(current, action));
    getElement("hide").checked = false;
    getElement("message").textContent = "Edit saved. Accept the outline when it is right.";
    renderState();
  });
}

const isSeen = (event) => current && !taskCount && event.timeStamp - shownAt >= MIN_VIEW_MS;

function reviewFrame(kind, event) {
  if (!isSeen(event)) return;
  if (drawing.hasOpenShape) return showText("error", "A shape is unfinished. Finish it, or cancel it with Undo.");
  enqueue(async () => {
    const [reviewed, next] = [current, kind === "no_lesion_elsewhere" ? null : prefetched];
    const saving = postAction(reviewed, { kind });
    // The next frame does not wait for the disk. If saving fails, the reviewed frame returns with the error.
    const [saved] = await Promise.allSettled([saving, next?.frame && showFrame(next.frame, false)]);
    if (saved.reason) {
      await showFrame(reviewed);
      throw saved.reason;
    }
    getElement("message").textContent = `Saved scan ${reviewed.id}: ${REVIEW_MESSAGES[kind]}.`;
    skippedIds.delete(reviewed.id);
    const { revision, status, action_count, pending_frames, outlined_frames } = Object.assign(reviewed, saved.value);
    if (current === reviewed) await showFrame((await next?.promise.catch(() => null)) ?? (await fetchNextScan()), false);
    if (current?.id === reviewed.id) {
      Object.assign(current, { revision, status, action_count, pending_frames, outlined_frames });
      renderState();
    }
    // Before the review is saved, the server would offer the reviewed scan again.
    if (current) prefetchNext();
  });
}

function undoAction() {
  if (drawing.hasOpenShape) return drawing.undoPoint();
  enqueue(async () => {
    const id = undoIds.at(-1) ?? current?.id;
    if (!id) throw new Error("There is no action to undo. Use Go to a scan to change an earlier one.");
    const { frame } = await postAction(id === current?.id ? current : { id, revision: revisions.get(id) }, { kind: "undo" });
    await openScan(id, frame);
    getElement("message").textContent = `Undid the last action on scan ${id}.`;
  });
}

function selectTool(tool) {
  drawing.setTool(tool);
  for (const name in TOOL_HELP) getElement(name).ariaPressed = String(name === tool);
  getElement("erase-label").hidden = tool !== "brush" && tool !== "polygon";
  getElement("radius-label").hidden = tool !== "brush";
  getElement("close-polygon").hidden = tool !== "polygon";
  showText("tool-help", TOOL_HELP[tool]);
}

const updateBrush = () => drawing.setBrush(getElement("radius").valueAsNumber, getElement("erase").checked);

let requestedSlice = null;
function showSlice(index) {
  const isQueued = requestedSlice !== null;
  requestedSlice = Math.min(Math.max(index, 0), current.frame_count - 1);
  if (isQueued) return;
  enqueue(async () => {
    while (current && requestedSlice !== current.frame && requestedSlice < current.frame_count) {
      await openScan(current.id, requestedSlice);
    }
  });
  queue = queue.then(() => (requestedSlice = null));
}

function handleKey(event) {
  const key = event.key.toLowerCase();
  // A held Enter would click the focused button again and again.
  if (event.repeat && key === "enter") return event.preventDefault();
  if (event.defaultPrevented || event.altKey || event.target.matches("select")) return;
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" || event.shiftKey) return;
    undoAction();
  } else if (["pageup", "pagedown"].includes(key) && current?.frame_count > 1) {
    showSlice((requestedSlice ?? current.frame) + (key === "pageup" ? -1 : 1));
  } else if (!getElement("shortcuts").checked) return;
  else if (key === "[" || key === "]") {
    getElement("radius").stepUp(key === "[" ? -1 : 1);
    updateBrush();
  } else if (Object.hasOwn(SHORTCUTS, key) && !event.repeat) {
    const control = getElement(SHORTCUTS[key]);
    // A synthetic click has the time of its dispatch, which on a busy machine is long after the press.
    if (!"ans".includes(key) || isSeen(event)) control.click();
    if (control.id in TOOL_HELP) viewer.port.focus({ preventScroll: true });
  } else return;
  event.preventDefault();
}

getElement("accept").onclick = (event) => reviewFrame("accept", event);
getElement("no-lesion").onclick = (event) => reviewFrame("no_lesion", event);
getElement("no-lesion-elsewhere").onclick = (event) => reviewFrame("no_lesion_elsewhere", event);
getElement("undo").onclick = undoAction;
getElement("clear").onclick = () => applyEdit({ kind: "clear" });
getElement("close-polygon").onclick = () => drawing.closePolygon();
getElement("erase").onchange = getElement("radius").oninput = updateBrush;
getElement("hide").onchange = renderState;
getElement("slice").oninput = ({ target }) => showSlice(target.valueAsNumber - 1);
for (const tool in TOOL_HELP) getElement(tool).onclick = () => selectTool(tool);

getElement("skip").onclick = (event) => {
  if (!isSeen(event)) return;
  if (current.pending_frames.length) skippedIds.add(current.id);
  const next = prefetched.frame?.id === current.id ? null : prefetched.frame;
  enqueue(async () => showFrame(next ?? (await fetchNextScan())));
};
getElement("show-skipped").onclick = () => {
  skippedIds.clear();
  enqueue(async () => showFrame(await fetchNextScan()));
};
getElement("scan-list").ontoggle = ({ target }) => target.open && enqueue(async () => {
  const { scans } = await callApi("scans");
  const options = document.createDocumentFragment();
  for (const { id, status } of scans) options.append(new Option(`${id}: ${formatLabel(status)}`, id, false, id === current?.id));
  getElement("scans").replaceChildren(options);
});
getElement("open").onclick = () => enqueue(async () => {
  await openScan(getElement("scans").value);
  undoIds = [];
  getElement("scan-list").open = false;
  viewer.port.focus();
});
getElement("name").ontoggle = ({ target }) => target.open && enqueue(async () => {
  showText("name-text", (await callApi(`scans/${current.id}/name`)).name);
});

renderProgress(await connect("progress"));
getElement("main").hidden = false;
document.addEventListener("keydown", handleKey);
// On a touch screen, a swipe must scroll until the user chooses a tool.
selectTool(matchMedia("(pointer: coarse)").matches ? "pan" : "box");
updateBrush();
enqueue(async () => showFrame(await fetchNextScan()));
pollProgress();
