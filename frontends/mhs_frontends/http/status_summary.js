// The top of the page: is the server healthy, which hosts are in trouble, and who causes the load.

const LOSS_REMEMBERED_SECONDS = 600;

function showVerdict(id, { tone, headline, details }) {
  $(id).className = `card verdict ${tone}`;
  setText($(id).querySelector("strong"), headline);
  setText($(id).querySelector("p"), details);
}

function serverVerdict({ instances, instance_max, load, ports, errors }) {
  const open = Object.entries(ports).filter(([, port]) => port).map(([name, port]) => `${name}\u00a0${port}`);
  const details = `${instances.length} of at most ${several(instance_max, "instance")}. Ports: ${open.join(", ")}.`;
  const silent = instances.filter((i) => i.state === "unresponsive");
  const loss = errors.find((e) => e.error === "instance_lost");
  if (silent.length) {
    return { tone: "bad", headline: `${several(silent.length, "instance does", "instances do")} not answer`, details };
  }
  if (loss && Date.now() / 1000 - loss.time < LOSS_REMEMBERED_SECONDS) {
    return { tone: "warning", headline: `Lost an instance at ${clock(loss.time)}`, details };
  }
  if (instances.length >= instance_max && instances.every((i) => i.pages >= load)) {
    return { tone: "warning", headline: "Every instance is past its threshold", details };
  }
  return { tone: "good", headline: "Healthy", details };
}

function hostsVerdict({ hosts, hosts_not_shown, hosts_in_trouble }) {
  const kinds = Object.entries(hosts_in_trouble).filter(([, n]) => n);
  const troubled = kinds.reduce((total, [, n]) => total + n, 0);
  if (!hosts.length && !hosts_not_shown) return { tone: "faint", headline: "None in use", details: "" };
  if (!troubled) return { tone: "good", headline: "None in trouble", details: "" };
  return {
    tone: kinds.some(([kind]) => TROUBLES[kind].tone === "bad") ? "bad" : "warning",
    headline: `${count(troubled)} in trouble`,
    details: `${kinds.map(([kind, n]) => `${count(n)}\u00a0${TROUBLES[kind].words}`).join(", ")}.`,
  };
}

function loadVerdict({ clients, clients_not_shown, instances, viewer, has_token }) {
  if (clients_not_shown && viewer !== "operator" && has_token) {
    const headline = `${several(sum(instances, "pages"), "page")} under way`;
    return { tone: "pages", headline, details: "Only the operator's token shows all clients." };
  }
  const busy = clients.filter((client) => client.rate || client.pages), [first] = busy;
  if (!first) return { tone: "faint", headline: "Idle", details: "" };
  const share = first.rate / sum(busy, "rate") || 0;
  const facts = [
    `${several(first.rate, "request")} a second`, busy.length > 1 && share && `${Math.round(100 * share)}% of all`,
    first.pages && `${several(first.pages, "page")} under way`,
  ];
  const opening = busy.length === 1 ? "From" : share > 0.5 ? "Mostly from" : `${count(busy.length)} clients, led by`;
  return {
    tone: "pages",
    headline: `${opening} ${first.name || first.address}`,
    details: `${facts.filter(Boolean).join(", ")}.`,
  };
}

function showExample({ hosts, instances, has_token }) {
  $("idle").hidden = !isSelected($("example")) && Boolean(hosts.length || sum(instances, "pages"));
  setText($("example"), [
    `curl ${new URL("v1/fetch", location.href)} -H 'Content-Type: application/json'`,
    has_token && '-H "Authorization: Bearer $MHS_TOKEN"',
    `-d '{"urls": ["https://example.org/"]}'`,
  ].filter(Boolean).join(" "));
}

function copyExample() {
  // A page without HTTPS may have no clipboard. Then the selection is ready for Ctrl-C.
  getSelection().selectAllChildren($("example"));
  navigator.clipboard?.writeText($("example").textContent).catch(() => {});
}

function showCache(counters) {
  const rare = ["revalidated", "shared", "stale"].map((name) => [name, counters[`cache_${name}`]]);
  const answered = rare.reduce((total, [, n]) => total + n, counters.cache_hit);
  const asked = answered + counters.cache_miss;
  $("cache").hidden = !asked;
  setText($("cached"), asked ? `${Math.round(100 * answered / asked)}%` : "");
  setText($("cache-outcomes"), [
    several(counters.cache_hit, "hit"), several(counters.cache_miss, "miss", "misses"),
    ...rare.filter(([, n]) => n).map(([name, n]) => `${count(n)} ${name}`),
  ].join(", "));
}

// `rates` is the chart's latest sample, if it has one.
function showSummary(status, rates) {
  const { counters } = status;
  const texts = {
    "page-rate": rates ? count(rates.pages) : "–",
    "byte-rate": rates ? `${bytes(rates.bytes)}/s` : "–",
    "running": count(sum(status.instances, "running")),
    "succeeded": count(counters.succeeded),
    "failed": count(counters.failed),
    "cancelled": count(counters.cancelled),
    "lost": count(counters.lost),
    "received": bytes(counters.bytes),
  };
  for (const [id, text] of Object.entries(texts)) setText($(id), text);
  $("losses").hidden = !counters.lost;
  showCache(counters);
  showVerdict("server-verdict", serverVerdict(status));
  showVerdict("hosts-verdict", hostsVerdict(status));
  showVerdict("load-verdict", loadVerdict(status));
  showExample(status);
}
