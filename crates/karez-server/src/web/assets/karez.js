// The server renders every page. This keeps live pages fresh, and previews forms in place.
const find = (selector, root = document) => root.querySelector(selector);

function remember(name, value) {
  document.cookie = `karez_${name}=${value}; Path=/; Max-Age=31536000; SameSite=Lax`;
}

find("[data-language]").addEventListener("click", (event) => {
  remember("language", event.target.dataset.language);
  location.reload();
});

find("[data-switch-theme]").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme === "auto" ? matchMedia("(prefers-color-scheme: dark)").matches : root.theme === "dark";
  root.theme = dark ? "light" : "dark";
  remember("theme", root.theme);
});

/** The page at the URL, or null if the server can't be reached. */
async function load(url, options) {
  try {
    const response = await fetch(url, options);
    if (new URL(response.url).pathname === "/login") location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    find("#offline").hidden = true;
    return page;
  } catch {
    find("#offline").hidden = false;
    return null;
  }
}

/** Replaces the main part, and keeps the reader's focus and place in it. */
function replaceMain(fresh) {
  const main = find("main");
  const [focusable, scrollable] = ["a, button, [tabindex]", "pre, .scroll"];
  const focused = [...main.querySelectorAll(focusable)].indexOf(document.activeElement);
  const places = [...main.querySelectorAll(scrollable)].map((box) => [box.scrollLeft, box.scrollTop]);
  const log = find("#log");
  const following = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 20;
  main.replaceChildren(...fresh.childNodes);
  main.dataset.refresh = fresh.dataset.refresh ?? "";
  main.querySelectorAll(scrollable).forEach((box, index) => box.scrollTo(...(places[index] ?? [0, 0])));
  main.querySelectorAll(focusable)[focused]?.focus({ preventScroll: true });
  if (following) find("#log")?.scrollTo(0, 1e9);
}

async function keepFresh() {
  const main = find("main");
  while (main.dataset.refresh) {
    await new Promise((resume) => setTimeout(resume, main.dataset.refresh * 1000));
    const page = document.hidden ? null : await load(location.href);
    const fresh = page && find("main", page);
    if (fresh && getSelection().isCollapsed && fresh.innerHTML !== main.innerHTML) replaceMain(fresh);
  }
}

let latestPreview = 0;

/** Sends the form and shows the answer's preview, unless a later one has been asked for. */
async function preview(form, extra = {}) {
  const turn = ++latestPreview;
  const fields = new URLSearchParams([...new FormData(form), ...Object.entries(extra)]);
  const path = form.getAttribute("action");
  const box = find("#preview");
  box.setAttribute("aria-busy", "true");
  const page = await (form.method === "post" ? load(path, { method: "post", body: fields }) : load(`${path}?${fields}`));
  if (turn !== latestPreview) return;
  const fresh = page && (find("#preview", page) ?? find("main", page));
  if (fresh) box.replaceChildren(...fresh.childNodes);
  box.removeAttribute("aria-busy");
}

function previewWhileTyping(form) {
  let timer;
  form.addEventListener("input", (event) => {
    clearTimeout(timer);
    if ("choose" in event.target.dataset) return form.requestSubmit(find("[value=choose][formnovalidate]", form));
    // What is on show no longer matches the form, so it can't be confirmed.
    latestPreview++;
    find("#preview button")?.setAttribute("disabled", "");
    timer = setTimeout(() => preview(form), 300);
  });
  find("[data-in-place]", form)?.addEventListener("click", (event) => {
    event.preventDefault();
    clearTimeout(timer);
    preview(form, { step: event.target.value });
  });
}

function runQueries(form) {
  const { go, stop, sql, token } = form.elements;
  let id;
  const cancel = () => id && navigator.sendBeacon(`/ui/cancel/${id}`, new URLSearchParams({ token: token.value }));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (id) return;
    id = crypto.getRandomValues(new Uint32Array(2)).join("-");
    [go.disabled, stop.disabled] = [true, false];
    await preview(form, { id });
    [id, go.disabled, stop.disabled] = [null, false, true];
  });
  sql.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit());
  stop.addEventListener("click", cancel);
  addEventListener("pagehide", cancel);
}

function moveByArrows(grid) {
  grid.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    if (!step || event.altKey) return;
    event.preventDefault();
    const place = (element) => [...element.parentNode.children].indexOf(element);
    let [row, column, cell] = [place(event.target.parentNode), place(event.target)];
    do {
      cell = grid.children[(row += step[0])]?.children[(column += step[1])];
    } while (cell && !cell.href);
    cell?.focus();
  });
}

document.querySelectorAll("[data-preview]").forEach(previewWhileTyping);
document.querySelectorAll("[data-query]").forEach(runQueries);
document.querySelectorAll(".grid").forEach(moveByArrows);
find("#log")?.scrollTo(0, 1e9);
keepFresh();
