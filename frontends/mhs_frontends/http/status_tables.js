// The tables: hosts, clients, instances, errors and transfers.

const FOLDED_ROWS = 8;
const HOSTS_SURELY_COUNTED = 25;  // among many more, the server overlooks those with little traffic
const TROUBLES = {
  throttling: { words: "throttling", tone: "warning" },
  refusing: { words: "refusing", tone: "bad" },
  failing: { words: "failing", tone: "bad" },
  dns: { words: "DNS failure", tone: "bad" },
  tls: { words: "TLS failure", tone: "bad" },
  slow: { words: "slow", tone: "warning" },
};

const unfolded = new Set();  // the tables that the reader wants to see whole

// On a narrow screen, a "labelled" cell shows its column's title, and a "line" has a line to itself.
const cell = (className, ...parts) =>
  element("td", parts.some(Boolean) ? className : `${className} nothing`, ...parts);
const figure = (n, tone = "", text = count(n)) => cell(`number labelled ${n ? tone : "faint zero"}`, text);
const note = (text) => text && element("small", "", text);
const ownerOf = (row) => row.client || row.address;

// The first few of `rows`, unless the table is unfolded. It also sets the button that unfolds it.
function folded(id, rows, most = FOLDED_ROWS) {
  const button = $(`${id}-toggle`);
  button.hidden = rows.length <= most;
  button.ariaExpanded = unfolded.has(id);
  setText(button, unfolded.has(id) ? "Show fewer" : `Show ${count(Math.max(0, rows.length - most))} more`);
  return unfolded.has(id) ? rows : rows.slice(0, most);
}

function responseTime(seconds) {
  if (seconds < 0.001) return "< 1 ms";
  return seconds < 0.9995 ? `${Math.round(1000 * seconds)} ms` : duration(seconds);
}

function stateOf({ trouble, problems, errors, message }) {
  const { words, tone } = TROUBLES[trouble] ?? { words: "fine", tone: "good" };
  const commonest = Object.entries(problems).sort((a, b) => b[1] - a[1]);
  const counts = commonest.map(([kind, n]) => `${kind}\u00a0×\u00a0${count(n)}`).join(", ");
  return cell("line", element("span", `badge ${tone}`, words), " ",
    counts || (errors && `${count(errors)} failed`), note(message));
}

// What mhs does about a host, in sentences. The one that matters most comes first.
function measuresAt({ trouble, paused_until, slowed, retries, waiting_for, limit }) {
  const measures = [];
  if (paused_until) {
    const left = Math.ceil(paused_until - Date.now() / 1000);
    measures.push(`Pauses until ${clock(paused_until)}${left > 0 ? ` (${duration(left)})` : ""}.`);
  }
  if (slowed) {
    measures.push(`Keeps to ${slowed}.`);
  } else {
    const rate = limit.per_host_rate.toLocaleString("en", { maximumSignificantDigits: 3 });
    const limits = [limit.per_host && `${count(limit.per_host)} at once`, limit.per_host_rate && `${rate}/s`];
    if (limits.some(Boolean)) measures.push(`Keeps to ${limits.filter(Boolean).join(" and ")}, as configured.`);
    if (waiting_for && !/^(per_host|its turn)/.test(waiting_for)) measures.push(`Waits for ${waiting_for}.`);
  }
  if (retries) measures.push(`${several(retries, "retry", "retries")} in the last minute.`);
  if (trouble && !slowed && !retries) {
    measures.push(trouble === "slow" ? "Waits for its answers." : "Passes the errors on.");
  }
  return measures;
}

function showHosts({ hosts, hosts_not_shown, hosts_in_trouble }) {
  const troubled = hosts.filter((host) => host.trouble).length;
  const shown = folded("hosts", hosts, Math.max(FOLDED_ROWS, troubled));
  const moreTroubled = Object.values(hosts_in_trouble).reduce((a, b) => a + b, 0) - troubled;
  const atLeast = hosts_not_shown > HOSTS_SURELY_COUNTED ? "At least " : "";
  const more = `${atLeast}${several(hosts_not_shown, "further host is", "further hosts are")} not shown`;
  setText($("hosts-more"), hosts_not_shown ? `${more}, ${moreTroubled || "none"} of them in trouble.` : "");
  fillTable("hosts", shown.map((h) => {
    const [measure, ...others] = measuresAt(h);
    return [h.host, [
      cell("url", h.host), stateOf(h), cell("line", measure, note(others.join(" "))),
      cell(`number labelled ${h.trouble === "slow" ? "warning" : ""}`,
        h.response_time !== null && responseTime(h.response_time)),
      figure(h.rate, "", `${count(h.rate)}/s`), figure(h.running), figure(h.queued, "warning"),
      cell("labelled", h.clients.join(", ")),
    ]];
  }));
}

function quotaLine(quota, asText, unit) {
  if (!quota) return null;
  const renewal = !quota.left && quota.renews_at && note(`renews at ${clock(quota.renews_at)}`);
  return element("div", quota.left ? "" : "bad", `${asText(quota.left)} of ${asText(quota.limit)}${unit}`, renewal);
}

// `named` is the client's entry in named_clients, if it has one.
const quotaOf = (named) => cell("labelled line",
  quotaLine(named?.quota_requests, count, " requests"), quotaLine(named?.quota_bytes, bytes, ""));

function showClients({ clients, clients_not_shown, named_clients }) {
  const named = new Map(named_clients.map((each) => [each.name, each]));
  const hasQuotas = [...named.values()].some((each) => each.quota_requests || each.quota_bytes);
  $("quota-title").hidden = !hasQuotas;
  setText($("clients-more"), clients_not_shown
    ? `${several(clients_not_shown, "further client is", "further clients are")} not shown.` : "");
  fillTable("clients", folded("clients", clients).map((c) => [`${c.address} ${c.name}`, [
    cell("", element("bdi", c.name ? "" : "faint", c.name || "no name"),
      note([c.address, c.connections && several(c.connections, "connection")].filter(Boolean).join(" · "))),
    figure(c.rate, "", `${count(c.rate)}/s`), figure(c.pages), figure(c.requests),
    cell("number labelled", bytes(c.bytes), note(c.bytes_under_way && `+ ${bytes(c.bytes_under_way)}`)),
    figure(c.cache_hits), figure(c.failed, "bad"),
    figure(c.cancelled, "warning"), ...(hasQuotas ? [quotaOf(named.get(c.name))] : []),
    cell("url labelled line", c.hosts.slice(0, 3).map((h) => `${h.host}\u00a0(${count(h.requests)})`).join(", ")),
  ]]));
}

function showInstances({ instances, load }) {
  const scale = Math.max(1.25 * load, ...instances.map((i) => i.pages));
  setText($("threshold"), `the mark is the threshold for a further one, ${several(load, "page")}`);
  fillTable("instances", instances.map((i) => {
    const meter = bar("meter", "Load", i.pages, scale), mark = element("i", "");
    mark.style.left = `${100 * load / scale}%`;
    meter.append(mark);
    meter.classList.toggle("over", i.pages >= load);
    return [i.pid, [
      cell("word", `port ${i.port}, pid ${i.pid}`), cell(`word ${i.state}`, i.state), cell("line", meter),
      figure(i.pages), figure(i.connections),
    ]];
  }));
}

function showErrors({ errors, failures }) {
  const commonest = Object.entries(failures).sort((a, b) => b[1] - a[1]);
  setText($("failures"), commonest.map(([name, n]) => `${name}\u00a0${count(n)}`).join(" · "));
  // Errors that would look alike share a row, so that the rare ones are in view.
  const rows = new Map();
  for (const error of errors) {
    const key = JSON.stringify([error.url, error.client, error.address, error.error, error.message]);
    if (!rows.has(key)) rows.set(key, { ...error, key, times: 0 });
    rows.get(key).times++;
  }
  const all = [...rows.values()];
  const isFirstOfItsKind = (row) => all.find((other) => other.error === row.error) === row;
  const firsts = all.filter(isFirstOfItsKind), others = all.filter((row) => !firsts.includes(row));
  const shown = folded("errors", [...firsts, ...others], Math.max(FOLDED_ROWS, firsts.length));
  fillTable("errors", all.filter((row) => shown.includes(row)).map((e) => [e.key, [
    cell("url", e.url), cell("word faint", clock(e.time)),
    cell("word bad", e.error, e.times > 1 && element("span", "faint", ` × ${e.times}`)),
    cell("labelled", ownerOf(e)), cell("line", e.message),
  ]]));
}

function showTransfers({ transfers, instances }) {
  const more = sum(instances, "running") - transfers.length;
  setText($("transfers-more"), more > 0 ? `${several(more, "further one is", "further ones are")} not shown.` : "");
  fillTable("transfers", folded("transfers", transfers).map((t) => [`${t.instance} ${t.url}`, [
    cell("url", t.url), cell("labelled", ownerOf(t)),
    cell("line", bar("progressbar", "Progress", t.received, t.total)),
    t.state === "receiving"
      ? cell("number", bytes(t.received) + (t.total ? ` of ${bytes(t.total)}` : ""))
      : cell("number faint", t.state),
    figure(t.rate, "", `${bytes(t.rate)}/s`), cell("number labelled", duration(t.seconds)),
  ]]));
}
