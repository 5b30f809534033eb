// The second press of a double click or a bouncing key comes sooner than this, and must not answer the next task.
const MIN_DISPLAY_MILLISECONDS = 500;
const choices = [...getElement("scale").children];
const fields = ["name", "group"].map(getElement).filter(Boolean);
let readers = []; // Each has `name`, `group`, and `answers` by code.
let readerName = null;
let position = 0; // `tasks.length` is the summary, which shows no task.
let displayTimer = null;
let canAnswer = false;

const normalizeName = (name) => name.normalize("NFC").trim().replace(/\s+/g, " ");
const findReader = (name) => readers.find((reader) => reader.name.toLowerCase() === name?.toLowerCase());
const getAnswers = () => findReader(readerName).answers;
const countUnanswered = () => tasks.length - Object.keys(getAnswers()).length;

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    getElement("storage-warning").hidden = false;
  }
}

const loadReaders = () => withStorage((storage) => (readers = JSON.parse(storage.getItem(page.store)) ?? []));
const saveReaders = () => withStorage((storage) => storage.setItem(page.store, JSON.stringify(readers)));

// No task is shown until a reader is chosen, also after a reload, because another person may be at the computer.
function showStart() {
  readerName = null;
  clearImages();
  const buttons = readers.map(({ name, answers }) => {
    const button = createElement("button", `Continue as ${name} (${Object.keys(answers).length} of ${tasks.length})`);
    return Object.assign(button, { onclick: () => startSession(name) });
  });
  getElement("resume").replaceChildren(...buttons);
  getElement("person").reset();
  getElement("session").hidden = true;
  getElement("start").hidden = false;
  (buttons[0] ?? fields[0]).focus();
}

function startSession(name) {
  const { group } = findReader(name);
  readerName = name;
  getElement("reader").textContent = `${page.role[0].toUpperCase()}${page.role.slice(1)}: ${name}${group ? ` (${group})` : ""}`;
  getElement("start").hidden = true;
  getElement("session").hidden = false;
  showTask(findNextUnanswered(0));
}

// The first unanswered task from `start` on, wrapping around; the summary once all are answered.
function findNextUnanswered(start) {
  const answers = getAnswers();
  const indices = tasks.flatMap((task, index) => (task.code in answers ? [] : [index]));
  return indices.find((index) => index >= start) ?? indices[0] ?? tasks.length;
}

function clearImages() {
  clearTimeout(displayTimer);
  canAnswer = false;
  getElement("images").replaceChildren();
}

function showTask(index) {
  position = Math.max(0, Math.min(index, tasks.length));
  clearImages();
  const task = tasks[position];
  const viewers = (task?.images ?? []).map((url, imageIndex) => {
    const viewer = new ImageViewer(getElement("images").appendChild(createElement("div", "")));
    viewer.setImage(url, page.captions[imageIndex] ?? `Scan ${imageIndex + 1} of ${task.images.length}`);
    return viewer;
  });
  showText("advice", task?.advice ?? "");
  renderAnswer();
  scrollTo(0, Math.min(scrollY, getElement("images").offsetTop));
  if (document.activeElement === document.body || !document.activeElement.offsetParent || document.activeElement.disabled) {
    (viewers[0]?.port ?? getElement("save")).focus({ preventScroll: true });
  }
  if (!task) return;
  Promise.all(viewers.map((viewer) => viewer.image.decode())).then(() => {
    if (!viewers[0].port.isConnected) return;
    displayTimer = setTimeout(() => {
      canAnswer = true;
      renderAnswer();
    }, MIN_DISPLAY_MILLISECONDS);
  });
}

function renderAnswer() {
  const task = tasks[position];
  const answer = getAnswers()[task?.code];
  const remaining = countUnanswered();
  for (const choice of choices) Object.assign(choice, { ariaPressed: choice.value === answer, ariaDisabled: !canAnswer });
  getElement("scale").hidden = !task;
  getElement("withdraw").disabled = answer === undefined;
  getElement("back").disabled = position === 0;
  getElement("forward").disabled = !task;
  const state = remaining ? `${remaining} left.` : "All done: press Save CSV.";
  const hint = task?.images.length > 1 && !page.captions.length ? `, with ${task.images.length} images` : "";
  const progress = task ? `${position + 1} of ${tasks.length} (${task.code})${hint}. ${state}` : state;
  if (getElement("progress").textContent !== progress) getElement("progress").textContent = progress;
  showText("summary", task ? "" : `You have given ${tasks.length - remaining} of ${tasks.length} ${page.answer}s.`);
}

function recordAnswer(value) {
  if (!canAnswer) return;
  getAnswers()[tasks[position].code] = value;
  saveReaders();
  showTask(findNextUnanswered(position + 1));
}

function withdrawAnswer() {
  delete getAnswers()[tasks[position]?.code];
  saveReaders();
  if (document.activeElement === getElement("withdraw")) choices[0].focus();
  renderAnswer();
}

function saveAnswers() {
  const remaining = countUnanswered();
  if (remaining && !confirm(`${remaining} of ${tasks.length} have no ${page.answer} yet. Save anyway?`)) return;
  const { name, group, answers } = findReader(readerName);
  const person = [escapeFormula(name), ...(group ? [group] : [])];
  const header = [page.role, ...(group ? ["group"] : []), "code", page.answer];
  const rows = tasks.filter(({ code }) => code in answers).map(({ code }) => [...person, code, answers[code]]);
  const suffix = name.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "");
  saveCsv(`${page.filename}-${suffix}.csv`, [header, ...rows]);
}

getElement("person").onsubmit = (event) => {
  event.preventDefault();
  const [name, group] = fields.map((field) => normalizeName(field.value));
  if (!findReader(name)) readers.push({ name, answers: {} });
  findReader(name).group = group;
  saveReaders();
  startSession(findReader(name).name);
};
for (const choice of choices) choice.onclick = (event) => event.detail <= 1 && recordAnswer(choice.value);
getElement("back").onclick = () => showTask(position - 1);
getElement("forward").onclick = () => showTask(position + 1);
getElement("withdraw").onclick = withdrawAnswer;
getElement("save").onclick = saveAnswers;
getElement("switch").onclick = showStart;
getElement("erase").onclick = () => {
  if (!confirm(`Erase the ${page.answer}s of ${readerName} from this browser? Save the CSV first if they are needed.`)) return;
  readers = readers.filter(({ name }) => name !== readerName);
  saveReaders();
  showStart();
};
onkeydown = (event) => {
  // A held Enter would press the focused answer for each following task.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const isIgnored = event.defaultPrevented || event.repeat || event.ctrlKey || event.metaKey || event.altKey;
  if (isIgnored || !readerName || !getElement("shortcuts").checked) return;
  const step = event.target.type === "range" ? 0 : { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (choices.some((choice) => choice.value === event.key)) recordAnswer(event.key);
  else if (event.key === "Delete") withdrawAnswer();
  else if (step) showTask(position + step);
  else return;
  event.preventDefault();
};
// A second tab of the same page must not overwrite this one's answers with its own older ones.
onstorage = (event) => {
  if (event.key !== page.store) return;
  loadReaders();
  if (findReader(readerName)) renderAnswer();
  else showStart();
};
loadReaders();
showStart();
