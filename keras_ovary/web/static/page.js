// The current case. The server keeps nothing, so its files are sent again whenever a choice changes.

import { getElement, cloneTemplate, showText } from "/shared/dom.js";
import { ApiError, connect } from "./api.js";
import { createClinicalFields, readClinicalFields } from "./clinical.js";
import { listSelectedFiles, listDroppedFiles, postFiles } from "./files.js";
import { showModel, showResult, showState, formatVerdict } from "./result.js";
import { showScan, watchBox } from "./scan.js";

const TYPING_DELAY_MILLISECONDS = 600;
let model = null;
let files = [];
let scans = [];
let duplicates = {}; // From the name of a repeated scan to that of the one in `scans`.
let currentScan = null;
let typingTimer = null;
let result = null;
let abortController = new AbortController();

function clearResult() {
  clearTimeout(typingTimer);
  abortController.abort();
  abortController = new AbortController();
  result = null;
  for (const scan of scans) scan.result = null;
  renderCase();
}

function resetCase() {
  [files, scans, duplicates, currentScan] = [[], [], {}, null];
  showScanList([]);
  clearResult();
  showState("idle", "No case yet", "The decision and its probability will appear here.");
}

async function runRequest(progressText, rejectionText, retry, action) {
  const { signal } = abortController;
  showState("busy", progressText);
  try {
    await action(signal);
  } catch (error) {
    if (signal.aborted) return;
    const isRejected = [413, 422].includes(error.status);
    showState("error", isRejected ? rejectionText : "No response", "", error.errors ?? [error.message]);
    if (!isRejected) showRetryButton("Try again", retry);
    else if (retry !== diagnoseCase && scans.length) showRetryButton("Continue without the added files", diagnoseCase);
  }
}

function showRetryButton(label, action) {
  Object.assign(getElement("retry"), { textContent: label, onclick: () => action(), hidden: false });
}

function addFiles(added) {
  const getFileKey = ({ file, path }) => `${path} ${file.size} ${file.lastModified}`;
  const knownKeys = new Set(files.map(getFileKey));
  const allFiles = [...files, ...added.filter((entry) => !knownKeys.has(getFileKey(entry)))];
  clearResult();
  runRequest("Opening the files", "Cannot be read", () => addFiles(added), async (signal) => {
    const { bytes, files: maxFiles } = model.limits;
    if (allFiles.length > maxFiles || allFiles.reduce((sum, { file }) => sum + file.size, 0) > bytes) {
      throw new ApiError([`A case may have ${maxFiles} files and ${bytes / 1e6} MB. Give one case's files.`], 413);
    }
    const preview = await postFiles("preview", allFiles, {}, signal);
    const previousScans = new Map(scans.map((scan) => [scan.name, scan]));
    files = allFiles;
    duplicates = preview.duplicates;
    for (const [name, original] of Object.entries(duplicates)) {
      if (!previousScans.has(original) && previousScans.has(name)) previousScans.set(original, previousScans.get(name));
    }
    scans = preview.scans.map((scan) => {
      const defaultChoice = model.sequences.includes(scan.sequence) ? scan.sequence : "";
      const { box = null, boxText, boxError, used = true, choice = defaultChoice } = previousScans.get(scan.name) ?? {};
      return { ...scan, frame: scan.key_frame, box, boxText, boxError, used, choice };
    });
    const readableScans = scans.filter((scan) => scan.pictures);
    currentScan = readableScans.find((scan) => !previousScans.has(scan.name)) ?? readableScans[0];
    showScanList(preview.unused_files);
    diagnoseCase();
  });
}

function getMissingInput(scan) {
  if (!scan.used || !scan.pictures) return "";
  if (scan.boxError) return "Correct the box";
  if (model.needs.includes("sequence") && !scan.choice) return "Choose the sequence";
  if (model.needs.includes("mask") && !scan.has_expert_outline) return "Add the expert's outline, named NAME_mask";
  return model.needs.includes("box") && !scan.box && !scan.has_expert_outline ? "Draw a box round the lesion" : "";
}

// The result disappears at once, and the request waits for a pause in the typing.
function handleInput(isTyping) {
  if (scans.length) diagnoseCase(isTyping ? TYPING_DELAY_MILLISECONDS : 0);
}

function diagnoseCase(delay = 0) {
  clearResult();
  const incompleteScan = scans.find(getMissingInput);
  if (incompleteScan) {
    const names = scans.filter((scan) => getMissingInput(scan) === getMissingInput(incompleteScan)).map(({ name }) => name);
    const detail = incompleteScan.boxError || "The model needs it.";
    showState("idle", getMissingInput(incompleteScan), `${names.join(", ")}: ${detail}`);
  } else if (!scans.some((scan) => scan.used)) {
    showState("idle", "Every scan is left out", 'Tick "Use" on at least one.');
  } else {
    showState("busy", "Reading the case");
    typingTimer = setTimeout(requestResult, delay);
  }
}

function requestResult() {
  runRequest("Reading the case", "Cannot be used", diagnoseCase, async (signal) => {
    const choices = new Map(scans.map(({ name, box, choice, used }) => [name, { box, sequence: choice, leave_out: !used }]));
    for (const [name, original] of Object.entries(duplicates)) choices.set(name, choices.get(original));
    const fields = { choices: Object.fromEntries(choices), clinical: readClinicalFields() };
    const response = await postFiles("diagnose?pictures=true", files, fields, signal);
    const leftOut = response.left_out.filter((name) => !Object.hasOwn(duplicates, name));
    result = { ...response, left_out: leftOut, duplicates };
    for (const scan of scans) {
      scan.result = result.scans.find(({ name }) => name === scan.name);
      const hasPeakFrame = model.peak_class !== null && scan.result?.probabilities;
      if (hasPeakFrame || scan.result?.pictures?.outline) scan.frame = scan.result.key_frame;
    }
    renderCase();
  });
}

function showScanList(unused) {
  getElement("scans").replaceChildren(...scans.map((scan) => (scan.row = createScanRow(scan))));
  const suffix = unused.length > 5 ? ` and ${unused.length - 5} more` : "";
  const notes = Object.entries(duplicates).map(([name, original]) => `${name} is a copy of ${original}, and counts once.`);
  if (unused.length) notes.push(`Not read as scans: ${unused.slice(0, 5).join(", ")}${suffix}.`);
  showText("unused", notes.join(" "));
}

function createScanRow(scan) {
  const row = cloneTemplate("scan-row");
  const [select, use] = [row.querySelector("select"), row.querySelector("input")];
  row.querySelector(".name").textContent = scan.name;
  if (scan.pictures) {
    const size = [scan.width, scan.height, ...(scan.kind === "volume" ? [scan.frames] : [])].join(" × ");
    const kind = scan.kind === "picture" ? "image" : scan.kind;
    row.querySelector("img").src = scan.pictures.scan[scan.frame];
    row.querySelector(".metadata").textContent = [kind, size, scan.sequence].filter(Boolean).join(" · ");
  }
  row.querySelector("img").hidden = row.querySelector(".pick").disabled = !scan.pictures;
  row.querySelector(".pick").onclick = () => {
    currentScan = scan;
    renderCase();
  };
  select.append(new Option("Sequence…", ""), ...model.sequences.map((name) => new Option(name, name)));
  Object.assign(select, { value: scan.choice, ariaLabel: `Sequence of ${scan.name}` });
  select.hidden = !model.sequences.length || !scan.pictures;
  Object.assign(use, { checked: scan.used, ariaLabel: `Use ${scan.name}` });
  use.parentElement.hidden = scans.length === 1;
  row.onchange = () => {
    Object.assign(scan, { choice: select.value, used: use.checked });
    diagnoseCase();
  };
  return row;
}

function renderCase() {
  getElement("drop").hidden = scans.length > 0;
  getElement("case").hidden = !scans.length;
  for (const scan of scans) {
    scan.row.querySelector(".pick").ariaCurrent = String(scan === currentScan);
    scan.row.querySelector(".scan-result").textContent = scan.result
      ? formatVerdict(scan.result, model)
      : scan.used ? (scan.reason ?? getMissingInput(scan)) : "Left out";
  }
  showScan(currentScan);
  if (result) showResult(result, currentScan.result);
}

// Files join the current case only through the add button, because an image holds no patient id.
function openCase(selectedFiles) {
  if (!model || !selectedFiles.length) return;
  // Values that were typed before the first files belong to this case, and those of the last case never do.
  if (scans.length) getElement("clinical").reset();
  resetCase();
  addFiles(selectedFiles);
}

for (const [button, input, handleFiles] of [
  ["choose-files", "files", openCase],
  ["choose-directory", "directory", openCase],
  ["add-files", "more-files", addFiles],
]) {
  getElement(button).onclick = () => getElement(input).click();
  getElement(input).onchange = ({ target }) => {
    handleFiles(listSelectedFiles(target.files));
    target.value = "";
  };
}
getElement("new-case").onclick = () => {
  getElement("clinical").reset();
  resetCase();
  getElement("choose-files").focus();
};
document.ondragover = document.ondragleave = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
};
document.ondrop = async (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  openCase(await listDroppedFiles(event.dataTransfer));
};

model = await connect("model");
getElement("main").hidden = false;
showModel(model);
watchBox(model, handleInput);
createClinicalFields(model.clinical, handleInput);
resetCase();
