// Shows the view that the address names, and refreshes it every second.

import { job, jobs, task } from "./jobs.js";
import { models } from "./models.js";
import { overview } from "./overview.js";
import { html, Unauthorised, update } from "./page.js";

const REFRESH_MS = 1000;
const main = document.querySelector("main");
const login = document.querySelector("#login");
const warning = document.querySelector("#warning");
// Refreshes are numbered, so that a slow one can see that a later one has begun and show nothing.
let latestRefresh = 0;
let timer;

function view(path, query) {
  const [, section, id, index] = path.split("/");
  if (section === "models") return models(id);
  if (section !== "jobs") return overview();
  if (index) return task(id, Number(index));
  return id ? job(id, query) : jobs(query);
}

// `isNewView` is true when the user has just come to this view, and false for a timed refresh.
async function refresh(isNewView) {
  clearTimeout(timer);
  const thisRefresh = ++latestRefresh;
  const [path, query] = location.hash.slice(1).split("?");
  for (const tab of document.querySelectorAll("header a")) {
    tab.ariaCurrent = tab.hash === `#/${path.split("/")[1] ?? ""}`;
  }
  // A tab that is hidden asks the cluster nothing until it is shown again.
  let outcome = null;
  if (isNewView || !document.hidden) {
    outcome = await view(path, new URLSearchParams(query)).catch((error) => error);
  }
  if (thisRefresh !== latestRefresh) return;
  if (outcome instanceof Unauthorised) {
    warning.textContent = sessionStorage.getItem("token") ? "That token is not accepted." : "";
    login.hidden = false;
    return main.replaceChildren();
  }
  if (outcome instanceof Error) {
    // The old content stays on show, unless it belongs to the view that the user has just left.
    warning.textContent = `Not up to date: ${outcome.message}`;
    if (isNewView) main.replaceChildren();
  } else if (outcome) {
    warning.textContent = "";
    login.hidden = true;
    update(main, html("main", {}, outcome));
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

// A link may contain the token. It is removed from the address, so that sharing the address does not share it.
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
