// Users' text reaches the page through textContent only.
const ROWS_SHOWN = 200;
const POLL_MILLISECONDS = 1000;
const byId = (id) => document.getElementById(id);

let token = "";
// The job lives in the address, so that a reload or a bookmark finds it again.
const currentJob = () => location.hash.match(/^#([0-9a-f]+)$/)?.[1];

async function call(path, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(path, { ...options, headers }).catch(() => {
    throw Object.assign(new Error("The service does not answer."), { away: true });
  });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    byId("sign-in").hidden = false;
    throw new Error(token ? "That token is not right." : "");
  }
  const problem = await reply.json().catch(() => ({ detail: `The service answered ${reply.status}.` }));
  throw new Error(problem.detail);
}

const read = async (path, options) => (await call(path, options)).json();

function showError(message) {
  byId("error").textContent = message;
  byId("error").hidden = !message;
}

const reporting = (action) => async (event) => {
  event?.preventDefault();
  showError("");
  try {
    await action(event);
  } catch (error) {
    showError(error.message);
  }
};

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

async function start() {
  const [references, models] = await Promise.all([read("v1/references"), read("v1/models")]);
  const source = byId("source");
  source.replaceChildren();
  const offer = (label, field, choices) => {
    if (!choices.length) return;
    const group = add(source, "optgroup", { label });
    for (const [text, value] of choices) add(group, "option", { textContent: text, value }).dataset.field = field;
  };
  offer("References", "reference", references.map(({ name, types }) => [`${name} (${types.length} types)`, name]));
  offer("Models", "model", models.map(({ id, promoted }) => [promoted ? `${id} (default)` : id, id]));
  byId("sign-in").hidden = true;
  byId("ask").hidden = false;
  if (currentJob()) await working(() => follow(currentJob()));
}

async function working(action) {
  byId("answer").hidden = true;
  byId("run").disabled = true;
  byId("working").hidden = false;
  showProgress("Working");
  try {
    await action();
  } finally {
    byId("run").disabled = false;
    byId("working").hidden = byId("cancel").hidden = true;
  }
}

function showProgress(stage, done, total) {
  byId("stage").textContent = total ? `${stage}: ${done} of ${total}` : stage;
  if (total) byId("progress").value = done / total;
  else byId("progress").removeAttribute("value");
}

async function submit() {
  const form = new FormData();
  const source = byId("source").selectedOptions[0];
  form.set("file", byId("file").files[0]);
  form.set("keep", "true");
  if (source) form.set(source.dataset.field, source.value);
  if (byId("units").value) form.set("units", byId("units").value);
  history.replaceState(null, "", location.pathname);
  const answer = await read("v1/deconvolve", { method: "POST", body: form });
  history.replaceState(null, "", `#${answer.job ?? answer.id}`);
  await follow(currentJob());
}

async function follow(id) {
  for (;;) {
    const job = await read(`v1/jobs/${id}`).catch((error) => {
      if (!error.away) throw error;
      return { progress: { stage: "Waiting for the service to come back" } };
    });
    if (job.state === "done") return showAnswer(job);
    if (job.state === "failed") throw new Error(job.error);
    if (job.state === "cancelled") throw new Error("The job was cancelled.");
    const { stage, done, total } = job.progress ?? { stage: job.state === "queued" ? "In the queue" : "Starting" };
    showProgress(stage, done, total);
    byId("cancel").hidden = false;
    await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));
  }
}

async function showAnswer(job) {
  const answer = await read(`v1/jobs/${job.id}/result?limit=${ROWS_SHOWN}`);
  const { method, model, reference, cellfrac } = answer.made_by;
  const sources = [reference && `reference ${reference}`, model && `model ${model}`, `method ${method}`];
  byId("made-by").textContent = `${job.file}: ${sources.filter(Boolean).join(", ")}, cellfrac ${cellfrac}`;
  byId("more").textContent =
    answer.total > ROWS_SHOWN ? `The first ${ROWS_SHOWN} of ${answer.total} samples. The downloads hold them all.` : "";
  fillTable(answer);
  byId("report").hidden = byId("cancel").hidden = true;
  byId("answer").hidden = false;
  showProgress("Drawing the report");
  byId("report").srcdoc = await (await call(`v1/jobs/${job.id}/files/report.html`)).text();
  byId("report").hidden = false;
}

function fillTable({ columns, samples }) {
  const table = byId("fractions");
  table.replaceChildren();
  const head = add(add(table, "thead"), "tr");
  for (const name of ["Sample", ...columns]) add(head, "th", { textContent: name, scope: "col" });
  add(head, "th", { textContent: "Verdict", scope: "col", className: "verdict" });
  const body = add(table, "tbody");
  for (const { sample, fractions, status, reason } of samples) {
    const row = add(body, "tr");
    add(row, "th", { textContent: sample, scope: "row" });
    for (const name of columns) {
      const share = fractions[name];
      const text = share === null ? "" : `${(100 * share).toFixed(1)}%`;
      add(row, "td", { textContent: text, className: "share" }).style.setProperty("--share", share ?? 0);
    }
    const verdict = status.replace("_", " ") + (reason ? `: ${reason}` : "");
    add(row, "td", { textContent: verdict, className: `verdict ${status}` });
  }
}

async function download({ target }) {
  const name = target.dataset.file;
  const href = URL.createObjectURL(await (await call(`v1/jobs/${currentJob()}/files/${name}`)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

function fitReport({ target: frame }) {
  const report = frame.contentDocument;
  const fit = () => (frame.style.height = `${report.documentElement.offsetHeight + 24}px`);
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(report.documentElement);
  // In a frame with no address of its own, a link to a heading would load this page there.
  report.onclick = (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    event.preventDefault();
    report.getElementById(link.getAttribute("href").slice(1))?.scrollIntoView();
  };
}

byId("sign-in").onsubmit = reporting(() => {
  token = byId("token").value.trim();
  return start();
});
byId("ask").onsubmit = reporting(() => working(submit));
byId("cancel").onclick = reporting(() => call(`v1/jobs/${currentJob()}/cancel`, { method: "POST" }));
byId("report").onload = fitReport;
for (const button of document.querySelectorAll("[data-file]")) button.onclick = reporting(download);

document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = reporting(({ dataTransfer: { files } }) => {
  document.body.classList.remove("dragging");
  if (files.length !== 1) throw new Error("Drop one table, with all the samples in it.");
  byId("file").files = files;
});

reporting(start)();
