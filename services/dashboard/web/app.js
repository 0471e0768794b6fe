// Shows the view that the address names, and refreshes it every second.

import { job, jobs, task } from "./jobs.js";
import { models } from "./models.js";
import { overview } from "./overview.js";
import { html, Unauthorised, update } from "./page.js";

const REFRESH_MS = 1000;
const [main, login, trouble] = ["main", "#login", "#trouble"].map((name) => document.querySelector(name));
let turn = 0;
let timer;

function view(path, query) {
  const [, section, id, index] = path.split("/");
  if (section === "models") return models(id);
  if (section !== "jobs") return overview();
  if (index) return task(id, Number(index));
  return id ? job(id, query) : jobs(query);
}

async function refresh(isNew) {
  clearTimeout(timer);
  const own = ++turn;
  const [path, query] = location.hash.slice(1).split("?");
  for (const tab of document.querySelectorAll("header a")) {
    tab.ariaCurrent = tab.hash === `#/${path.split("/")[1] ?? ""}`;
  }
  const outcome = document.hidden && !isNew ? null : await view(path, new URLSearchParams(query)).catch((error) => error);
  if (own !== turn) return;
  if (outcome instanceof Unauthorised) {
    trouble.textContent = sessionStorage.getItem("token") ? "That token is not accepted." : "";
    login.hidden = false;
    return main.replaceChildren();
  }
  if (outcome instanceof Error) {
    // What is shown stays, unless it is another page's.
    trouble.textContent = `Not up to date: ${outcome.message}`;
    if (isNew) main.replaceChildren();
  } else if (outcome) {
    trouble.textContent = "";
    login.hidden = true;
    update(main, html("main", {}, outcome));
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

// A link may bring the token. It is taken out of the address, so that it is not passed on with that.
function open() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", "#/");
  }
  refresh(true);
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", login.token.value.trim());
  refresh(true);
});
addEventListener("hashchange", open);
open();
