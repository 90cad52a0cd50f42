// Polls v1/status. Whatever comes from the server enters the page as text, never as markup.
"use strict";

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const CHART_SECONDS = 60;

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
let token = "";  // kept nowhere else, and sent only as a header
let previous = null;
let samples = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS($("chart").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

const cell = (content, className = "") => element("td", className, content);
const clipped = (text, className) => Object.assign(cell(text, `clipped ${className}`), { title: text });
const count = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
const figure = (n, kind = "", unit = "") => cell(count(n) + unit, `number ${n ? kind : "faint"}`);
const clock = (unixTime) => new Date(1000 * unixTime).toLocaleTimeString("en-GB");

function bytes(n) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; n >= 999.5 && unit < units.length - 1; unit++) n /= 1000;
  return `${count(n)} ${units[unit]}`;
}

function duration(seconds) {
  const s = Math.floor(seconds), m = Math.floor(s / 60), h = Math.floor(m / 60);
  if (h >= 24) return `${Math.floor(h / 24)} d ${h % 24} h`;
  if (h) return `${h} h ${m % 60} min`;
  return m ? `${m} min ${s % 60} s` : `${count(seconds)} s`;
}

// `total` is null while it is unknown.
function bar(role, label, value, total) {
  const fill = element("div", "");
  const made = element("div", total ? "bar" : "bar unknown", fill);
  Object.assign(made, { role, ariaLabel: label });
  if (total) Object.assign(made, { ariaValueNow: value, ariaValueMax: total });
  fill.style.width = total ? `${Math.min(100, 100 * value / total)}%` : "0";
  return made;
}

function fillTable(id, rows) {
  const colSpan = $(id).parentElement.querySelectorAll("th").length;
  if (!rows.length) rows = [[Object.assign(cell($(id).dataset.empty ?? "", "empty"), { colSpan })]];
  $(id).replaceChildren(...rows.map((cells) => element("tr", "", ...cells)));
}

function showInstances({ instances, load, instance_max }) {
  const scale = Math.max(1.25 * load, ...instances.map((i) => i.pages));
  $("threshold").textContent =
    `${instances.length} of at most ${instance_max} · the mark is the threshold, ${count(load)} pages`;
  fillTable("instances", instances.map((i) => {
    const meter = bar("meter", "Load", i.pages, scale), mark = element("i", "");
    mark.style.left = `${100 * load / scale}%`;
    meter.append(mark);
    meter.classList.toggle("over", i.pages >= load);
    return [
      Object.assign(cell(i.port), { title: `pid ${i.pid}` }), cell(i.state, i.state), cell(meter),
      cell(count(i.pages), "number"), cell(count(i.connections), "number"),
    ];
  }));
}

function limitOf({ per_host, per_host_rate }) {
  const rate = per_host_rate.toLocaleString("en", { maximumSignificantDigits: 3 });
  return [per_host && `${count(per_host)} at once`, per_host_rate && `${rate}/s`].filter(Boolean).join(", ");
}

function pauseOf({ paused_until }) {
  const left = Math.ceil(paused_until - Date.now() / 1000);
  return paused_until && clock(paused_until) + (left > 0 ? `, in ${duration(left)}` : "");
}

function showHosts({ hosts }) {
  const optional = (text, kind = "") => cell(text || "–", text ? kind : "faint");
  fillTable("hosts", hosts.map((h) => [
    clipped(h.host, "url"),
    figure(h.running), figure(h.queued, "waiting"), figure(h.rate, "", "/s"),
    optional(h.slowed || limitOf(h.limit)), figure(h.errors, "error"), optional(pauseOf(h), "waiting"),
    clipped(h.clients.join(", "), ""),
  ]));
}

function showClients({ clients }) {
  fillTable("clients", clients.map((c) => [
    clipped(c.name || "no name", c.name && c.connections ? "" : "faint"), cell(c.address, "faint"),
    figure(c.connections), figure(c.pages), figure(c.running), figure(c.rate, "", "/s"),
    figure(c.requests),
    clipped(c.hosts.map((h) => `${h.host} (${count(h.requests)})`).join(", "), "url"),
  ]));
}

function showTransfers({ transfers }, running) {
  $("transfers-note").textContent =
    running > transfers.length ? `${transfers.length} of ${count(running)}, oldest first` : "";
  fillTable("transfers", transfers.map((t) => [
    clipped(t.url, "url"),
    cell(bar("progressbar", "Progress", t.received, t.total)),
    t.state === "receiving"
      ? cell(bytes(t.received) + (t.total ? ` of ${bytes(t.total)}` : ""), "number")
      : cell(t.state, "number faint"),
    cell(`${bytes(t.rate)}/s`, "number"),
    cell(duration(t.seconds), "number"),
  ]));
}

function showErrors({ errors, failures }) {
  const commonest = Object.entries(failures).sort((a, b) => b[1] - a[1]).slice(0, 5);
  $("failures").textContent = commonest.map(([name, n]) => `${name} ${count(n)}`).join(" · ");
  fillTable("errors", errors.map((e) => [
    cell(clock(e.time), "faint"),
    cell(e.error, "error"), clipped(e.url, "url"), clipped(e.message, "faint"),
  ]));
}

function addSample(status) {
  const finished = ({ counters }) => counters.succeeded + counters.failed;
  if (previous?.pid !== status.pid || status.uptime < previous.uptime) {
    samples = [];  // the first report, or another server
  } else if (status.uptime > previous.uptime) {
    const elapsed = status.uptime - previous.uptime;
    samples.push({
      time: status.uptime,
      pages: (finished(status) - finished(previous)) / elapsed,
      bytes: (status.counters.bytes - previous.counters.bytes) / elapsed,
    });
    samples = samples.filter((sample) => sample.time >= status.uptime - CHART_SECONDS);
  }
  previous = status;
}

// The least round number that is at least `n`, and whose quarters are round too.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= n);
}

function drawChart() {
  const { width, height } = $("chart").getBoundingClientRect();
  const left = 50, right = width - 68, top = 8, bottom = height - 22;
  const x = (age) => right - (right - left) * age / CHART_SECONDS;
  const y = (share) => bottom - (bottom - top) * share;
  const most = (key, least) => ceiling(Math.max(least, ...samples.map((sample) => sample[key])));
  const scale = { pages: most("pages", 4), bytes: most("bytes", 4000) };
  const label = (x, y, anchor, text, kind = "") =>
    shape("text", { x, y, "text-anchor": anchor, class: kind }, text);
  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    shape("line", { x1: left, x2: right, y1: y(share), y2: y(share) }),
    label(left - 8, y(share) + 4, "end", count(share * scale.pages), "pages"),
    label(right + 8, y(share) + 4, "start", `${bytes(share * scale.bytes)}/s`, "bytes"),
  ]);
  for (let age = 0; age <= CHART_SECONDS; age += CHART_SECONDS / 4) {
    parts.push(label(x(age), height - 4, "middle", age ? `−${age} s` : "now"));
  }
  for (const key of samples.length ? ["bytes", "pages"] : []) {
    const points = samples.map((s) => [x(previous.uptime - s.time), y(s[key] / scale[key])]);
    const floor = [[points.at(-1)[0], bottom], [points[0][0], bottom]];
    parts.push(shape("polygon", { class: key, points: [...points, ...floor].join(" ") }));
    parts.push(shape("polyline", { class: key, points: points.join(" ") }));
  }
  $("chart").replaceChildren(...parts);
}

function showCache(counters) {
  const sources = ["hit", "revalidated", "shared", "stale"];
  const answered = sources.reduce((sum, source) => sum + counters[`cache_${source}`], 0);
  const asked = answered + counters.cache_miss;
  $("cache").hidden = !asked;
  $("cache").title = [...sources, "miss"]
    .map((outcome) => `${outcome}: ${count(counters[`cache_${outcome}`])}`).join(", ");
  $("cached").textContent = `${Math.round(100 * answered / asked)}%`;
}

function show(status) {
  main.hidden = false;
  addSample(status);
  const { counters } = status, latest = samples.at(-1);
  const running = status.instances.reduce((sum, instance) => sum + instance.running, 0);
  const texts = {
    "about": `${location.host} · version ${status.version} · up ${duration(status.uptime)}`,
    "page-rate": latest ? count(latest.pages) : "–",
    "byte-rate": latest ? `${bytes(latest.bytes)}/s` : "–",
    "running": count(running),
    "succeeded": count(counters.succeeded),
    "failed": count(counters.failed),
    "received": bytes(counters.bytes),
  };
  for (const [id, text] of Object.entries(texts)) $(id).textContent = text;
  showCache(counters);
  showInstances(status);
  showHosts(status);
  showClients(status);
  showTransfers(status, running);
  showErrors(status);
  drawChart();
}

function showLink(text) {
  $("link").textContent = text;
  $("link").classList.toggle("live", text === "live");
  main.classList.toggle("stale", text !== "live");
}

function askForToken() {
  showLink("locked");
  $("login-problem").textContent = token ? "That is not the token." : "";
  token = "";
  main.hidden = true;
  $("login").hidden = false;
  $("token").focus();
}

async function poll() {
  try {
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const reply = await fetch("v1/status", { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    if (reply.status === 401) return askForToken();
    const answer = await reply.json();
    if (reply.ok) show(answer);
    showLink(reply.ok ? "live" : answer.message);
  } catch {
    showLink("no answer; trying again");
  }
  setTimeout(poll, POLL_MS);
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  $("token").value = "";
  $("login").hidden = true;
  poll();
});
addEventListener("resize", drawChart);
poll();
