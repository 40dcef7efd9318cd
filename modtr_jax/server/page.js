// Names of files, modalities and classes only ever become text nodes.
const COLOURS = ["#f0e442", "#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#d55e00"];
const byId = (id) => document.getElementById(id);
let pending = new AbortController();

function say(text, hasFailed = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("failed", hasFailed);
}

async function ask(path, options = {}) {
  const token = byId("token").value.trim();
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.status === 401) {
    byId("token-label").hidden = false;
    throw new Error("Enter the server's token.");
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

async function listModalities(signal) {
  const names = (await ask("modalities", { signal })).map((each) => each.name);
  const menu = byId("modality");
  const chosen = names.includes(menu.value) ? menu.value : (names.find((name) => name !== "rgb") ?? "rgb");
  menu.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

function detect(file, modality, signal) {
  const body = new FormData();
  body.append("image", file);
  return ask(`detect?${new URLSearchParams({ modality, translation: true })}`, { method: "POST", body, signal });
}

function draw(figure, caption, { detections, width, height, translation }, labels) {
  const picture = Object.assign(new Image(), { src: translation, alt: caption });
  const boxes = detections.map(({ label, score, bbox: [x, y, w, h] }) => {
    const box = Object.assign(document.createElement("div"), { className: "box" });
    const [left, top, across, down] = [x / width, y / height, w / width, h / height].map((share) => `${100 * share}%`);
    Object.assign(box.style, { left, top, width: across, height: down });
    box.style.color = COLOURS[labels.indexOf(label) % COLOURS.length];
    box.classList.toggle("high", y < 0.05 * height);
    box.classList.toggle("right", x > 0.85 * width);
    box.append(Object.assign(document.createElement("span"), { textContent: `${label} ${score.toFixed(2)}` }));
    return box;
  });
  const counts = labels.map((label) => [label, detections.filter((each) => each.label === label).length]);
  const summary = counts.filter(([, count]) => count).map(([label, count]) => `${count} × ${label}`);
  figure.querySelector("figcaption").textContent = caption;
  figure.querySelector(".frame").replaceChildren(picture, ...boxes.reverse());
  figure.querySelector("p").textContent = summary.join(", ") || "Nothing found";
}

async function update() {
  pending.abort();
  const { signal } = (pending = new AbortController());
  const [file] = byId("image").files;
  byId("results").hidden = true;
  try {
    say(file ? `Detecting in ${file.name}…` : "");
    await listModalities(signal);
    if (!file) return;
    const modality = byId("modality").value;
    const [bare, adapted] = await Promise.all(["rgb", modality].map((name) => detect(file, name, signal)));
    const labels = [...new Set([...adapted.detections, ...bare.detections].map((each) => each.label))];
    draw(byId("bare"), "The bare detector", bare, labels);
    draw(byId("adapted"), `As ${modality}: what the detector is shown, and finds`, adapted, labels);
    byId("results").hidden = false;
    say(`${file.name}, ${bare.width} × ${bare.height}`);
  } catch (error) {
    if (!signal.aborted) say(error.message, true);
  }
}

document.addEventListener("change", update);
document.addEventListener("submit", (event) => event.preventDefault());
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop" && event.dataTransfer.files.length) {
      byId("image").files = event.dataTransfer.files;
      update();
    }
  });
}
update();
