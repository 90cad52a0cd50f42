// Polls v1/status, and looks after the token and the notices.

const POLL_MS = 1000;
const PATIENCE_MS = 5000;

const main = document.querySelector("main");
let token = "";  // kept nowhere else, and sent only as a header
let hasTokenWorked = false;
let shown = null;  // the status that is on the page
let shownAt = 0;
let lastRun = null;  // the pid and uptime that were seen last, which tell of a restart
let nextPoll = 0;

const now = () => Date.now() / 1000;

function forget() {
  shown = null;
  samples = [];
  main.hidden = true;
  main.replaceChildren($("dashboard").content.cloneNode(true));
  $("about").textContent = "";
  $("change-token").hidden = true;
}

function showNotice(text) {
  $("notice").hidden = !text;
  $("notice-text").textContent = text;
}

function showLink(state, outage = "") {
  setText($("link"), state);
  $("link").classList.toggle("live", state === "live");
  main.classList.toggle("stale", state !== "live");
  $("outage").hidden = !outage;
  if (outage && shown) showVerdict("server-verdict", { tone: "bad", headline: "Unknown", details: outage });
  setText($("outage"), outage && `${outage} Trying again.${shown ? ` The figures are from ${clock(shownAt)}.` : ""}`);
}

function render() {
  if (!shown) return;
  main.hidden = false;
  setText($("about"), `${location.host} · version ${shown.version} · up ${duration(shown.uptime)}`);
  $("change-token").hidden = !shown.has_token;
  setText($("change-token"), token ? "Forget the token" : "Enter a token");
  for (const showTable of [showHosts, showClients, showInstances, showErrors, showTransfers]) showTable(shown);
  drawChart();
}

function accept(status) {
  if (lastRun && (lastRun.pid !== status.pid || status.uptime < lastRun.uptime)) {
    forget();
    showNotice(`The server restarted at ${clock(now() - status.uptime)}, so its totals have begun again at zero.`);
  }
  if (shown) addSample(shown, status);
  // The form stays open if it has to say that a token was refused.
  const wasLocked = $("link").textContent === "locked";
  if (!status.has_token || (wasLocked && !$("login-problem").textContent)) $("login").hidden = true;
  lastRun = { pid: status.pid, uptime: status.uptime };
  shown = status;
  shownAt = now();
  hasTokenWorked = Boolean(token);
  showLink("live");
  showSummary(status, samples.at(-1));
  render();
}

function askForToken(problem = "") {
  $("login-problem").textContent = problem;
  $("login").hidden = false;
  $("token").focus();
}

function dropRefusedToken() {
  if (hasTokenWorked) {
    forget();
    showNotice(`The token stopped working at ${clock(now())}. What it gave access to is cleared from this page.`);
  }
  askForToken(hasTokenWorked ? "The server's token has changed." : "That is not the token.");
  token = "";
  hasTokenWorked = false;
}

function lock() {
  if (shown) {
    forget();
    showNotice(`Since ${clock(now())} the server wants a token. What it had shown is cleared from this page.`);
  }
  if ($("login").hidden) askForToken();
  showLink("locked");
}

async function fetchStatus() {
  try {
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const reply = await fetch("v1/status", { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    return { code: reply.status, body: await reply.json() };
  } catch {
    return { code: 0 };
  }
}

// It goes on while the page is locked, since the server may come back without a token.
async function poll() {
  clearTimeout(nextPoll);
  const sent = token, { code, body } = await fetchStatus();
  if (sent !== token) return;  // the reader has changed it, which began another poll
  clearTimeout(nextPoll);
  nextPoll = setTimeout(poll, POLL_MS);
  // On a trusted network, a wrong token gets a guest's view in place of a 401.
  if (token && (code === 401 || (code === 200 && body.viewer === "guest" && body.has_token))) {
    dropRefusedToken();
    poll();
  } else if (code === 200) {
    accept(body);
  } else if (code === 401) {
    lock();
  } else if (code) {
    showLink("no status", `The server says: ${body.message}.`);
  } else {
    showLink("no answer", "The server does not answer.");
  }
}

function useToken(text) {
  token = text;
  hasTokenWorked = false;
  $("token").value = $("login-problem").textContent = "";
  $("login").hidden = true;
  showNotice("");
  forget();
  poll();
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  useToken($("token").value.trim());
});

addEventListener("click", ({ target: { id } }) => {
  if (id === "dismiss") showNotice("");
  if (id === "copy") copyExample();
  if (id === "change-token") {
    if (token) useToken("");
    else if ($("login").hidden) askForToken();
    else $("login").hidden = true;
  }
  if (id.endsWith("-toggle")) {
    const table = id.replace("-toggle", "");
    if (!unfolded.delete(table)) unfolded.add(table);
    render();
  }
});
addEventListener("resize", drawChart);
forget();
poll();
