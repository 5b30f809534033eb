// The cards for the result and the model.

import { getElement, createElement, cloneTemplate, formatPercent, showText, formatLabel, saveFile } from "/shared/dom.js";

const HEADLINES = { declined: "Declined", no_lesion: "No lesion", unreadable: "Cannot be read" };

export function showModel(model) {
  getElement("title").textContent = model.title;
  showText("organ", model.organ && `Model for: ${model.organ}`);
  getElement("synthetic").hidden = !model.synthetic;
  const metadata = {
    Organ: model.organ || "Not stated",
    Classes: model.classes.map(formatLabel).join(", "),
    "Decides from": model.fused_sequences.join(", "),
    Recipe: model.recipe,
  };
  const entries = Object.entries(metadata).filter(([, value]) => value);
  const terms = entries.flatMap(([name, value]) => [createElement("dt", name), createElement("dd", value)]);
  getElement("metadata").replaceChildren(...terms);
  const generalCaveat = "Probabilities are risks in the training population. At another hospital they may be wrong.";
  const caveats = [model.use, ...model.caveats, generalCaveat];
  getElement("caveats").replaceChildren(...caveats.map((text) => createElement("li", text)));
}

// It also clears the last result, which must never stand beside other scans or another box.
export function showState(tone, headline, detail = "", errors = []) {
  getElement("result").dataset.tone = tone;
  getElement("headline").textContent = headline;
  showText("detail", detail);
  getElement("errors").replaceChildren(...errors.map((error) => createElement("li", error)));
  getElement("downloads").replaceChildren();
  for (const id of ["gauge", "bars", "normal-warning", "size", "rule", "retry"]) getElement(id).hidden = true;
}

export function showResult(result, currentScan) {
  const { model, probabilities, decision } = result;
  if (!probabilities) {
    showState("undecided", HEADLINES[result.status], `${result.reason} No decision is given.`);
  } else {
    const decided = model.classes.includes(decision);
    const tone = !decided ? "undecided" : decision === model.critical_class ? "critical" : "decided";
    const explanation = result.reason || (decided ? "" : "The model is not sure enough to decide.");
    const possible = decided ? [] : (result.possible_classes ?? []).map(formatLabel);
    const isNarrowed = possible.length > 1 && possible.length < model.classes.length;
    const headline = isNarrowed ? `Possible: ${possible.join(", ")}` : formatLabel(decision);
    showState(tone, headline, [explanation, ...describeBasis(result)].join(" ").trim());
    showText("normal-warning", model.normal_scan_warning);
    if (model.positive === null) showBars(model, result);
    else showGauge(model, probabilities[model.positive]);
    showText("rule", describeRule(model, result.scans));
  }
  showSize(currentScan, result.scans.length);
  showDownloads(result, currentScan);
}

function describeBasis({ votes, model, scans, left_out: leftOut, clinical }) {
  const sentences = [];
  const tally = Object.entries(votes).map(([name, count]) => `${count} for ${formatLabel(name)}`);
  if (tally.length > 1) sentences.push(`The ${model.voters.length} classifiers vote ${tally.join(" and ")}.`);
  const [count, total] = [scans.filter((scan) => scan.counted).length, scans.length + leftOut.length];
  if (total > 1) sentences.push(`From ${count === total ? "all" : `${count} of`} ${total} scans.`);
  const unknown = Object.keys(clinical).filter((name) => clinical[name] === null);
  if (unknown.length) sentences.push(`Not known: ${unknown.map(formatLabel).join(", ")}.`);
  return sentences;
}

function showSize(scan, scanCount) {
  if (!scan?.size || scan.status !== "ok") return;
  const units = { size_diameter_mm: "mm across", size_area_mm2: "mm²", size_volume_mm3: "mm³" };
  const values = Object.entries(units).filter(([name]) => Number.isFinite(scan.size[name]));
  const text = values.map(([name, unit]) => `${scan.size[name].toFixed(name === "size_diameter_mm" ? 1 : 0)}\u00a0${unit}`);
  const subject = scanCount > 1 ? `Size of the outline in ${scan.name}` : "Size of the outline";
  showText("size", `${subject}: ${text.join(", ") || "unknown, as the file states no pixel spacing"}.`);
}

export function formatVerdict(scan, model) {
  if (scan.status === "unreadable") return scan.reason;
  if (!scan.probabilities) return `${HEADLINES[scan.status]}. ${scan.reason}`;
  const name = model.positive ?? rankClasses(scan.probabilities)[0][0];
  return `Probability of ${formatLabel(name)}: ${formatPercent(scan.probabilities[name])}${scan.counted ? "" : " (not counted)"}`;
}

function rankClasses(probabilities) {
  return Object.entries(probabilities).sort((first, second) => second[1] - first[1]);
}

function describeRule({ inconclusive_band: band, floors, threshold, voters, peak_class: peakClass }, scans) {
  const sentences = [];
  if (band.length) {
    sentences.push(`The hatched band, from ${formatPercent(band[0])} to ${formatPercent(band[1])}, is inconclusive.`);
  } else if (Object.keys(floors).length) {
    sentences.push("A class below its tick is ruled out. The model decides where all but the likeliest are.");
  } else if (threshold === null) sentences.push("The likeliest class is chosen.");
  else sentences.push(`${voters.length > 1 ? "Each classifier's" : "The"} threshold is ${formatPercent(threshold)}.`);
  if (voters.length > 1) {
    sentences.push("The vote decides. The probability is the classifiers' mean, which one sure classifier can sway.");
  }
  if (peakClass !== null && scans.some((scan) => scan.frames > 1)) {
    sentences.push(`A clip or volume counts by the frames in which ${formatLabel(peakClass)} is most probable.`);
  }
  return sentences.join(" ");
}

function showGauge(model, value) {
  const [low, high] = model.inconclusive_band.length ? model.inconclusive_band : [model.threshold, model.threshold];
  const track = getElement("track");
  for (const [name, fraction] of Object.entries({ low, high, value })) {
    track.style.setProperty(`--${name}`, `${100 * fraction}%`);
  }
  track.classList.toggle("reversed", model.positive !== model.critical_class);
  track.ariaLabel = `${formatPercent(value)} on a scale from 0 to 100 %`;
  getElement("gauge-name").textContent = `Probability of ${formatLabel(model.positive)}`;
  getElement("gauge-value").textContent = formatPercent(value);
  getElement("gauge-low").textContent = `0 % · ${formatLabel(model.classes.find((name) => name !== model.positive))}`;
  getElement("gauge-high").textContent = `${formatLabel(model.positive)} · 100 %`;
  getElement("gauge").hidden = false;
}

function showBars({ floors }, { probabilities, possible_classes: possibleClasses }) {
  const rows = rankClasses(probabilities).map(([name, value], rank) => {
    const row = cloneTemplate("bar-row");
    const floor = Object.hasOwn(floors, name) ? floors[name] : null;
    const ruledOut = possibleClasses?.includes(name) === false;
    row.querySelector(".name").textContent = formatLabel(name) + (ruledOut ? " (ruled out)" : "");
    row.querySelector(".value").textContent = formatPercent(value);
    row.querySelector(".fill").style.width = `${100 * value}%`;
    row.classList.toggle("out", floor === null ? rank > 0 : ruledOut);
    const tick = row.querySelector(".floor");
    if (floor === null) tick.remove();
    else Object.assign(tick, { title: `Ruled out below ${formatPercent(floor)}` }).style.left = `${100 * floor}%`;
    return row;
  });
  getElement("bars").replaceChildren(...rows);
  getElement("bars").hidden = false;
}

function showDownloads(result, currentScan) {
  const names = ({ masks }) => Object.fromEntries(Object.entries(masks).map(([kind, file]) => [kind, file.name]));
  const scans = result.scans.map((scan) => ({ ...scan, pictures: undefined, masks: names(scan) }));
  const downloads = [["Result (JSON)", "result.json", () => JSON.stringify({ ...result, scans }, null, 1)]];
  for (const [kind, { name, base64 }] of Object.entries(currentScan?.masks ?? {})) {
    const label = (kind === "parts" ? "Components" : "Outline") + (scans.length > 1 ? " of this scan" : " mask");
    downloads.push([label, name, () => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))]);
  }
  const buttons = downloads.map(([label, name, content]) =>
    Object.assign(createElement("button", label), {
      ariaLabel: `Download ${label}`,
      onclick: () => saveFile(name, content()),
    }),
  );
  getElement("downloads").replaceChildren(...buttons);
}
