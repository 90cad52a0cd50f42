// The chart of pages and bytes a second.

const CHART_SECONDS = 60;

let samples = [];

function shape(tag, attributes, text = "") {
  const made = document.createElementNS($("chart").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// Both are reports of the same server.
function addSample(previous, status) {
  const finished = ({ counters }) => counters.succeeded + counters.failed;
  const elapsed = status.uptime - previous.uptime;
  if (elapsed <= 0) return;
  samples.push({
    time: status.uptime,
    pages: (finished(status) - finished(previous)) / elapsed,
    bytes: (status.counters.bytes - previous.counters.bytes) / elapsed,
  });
  samples = samples.filter((sample) => sample.time >= status.uptime - CHART_SECONDS);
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
    const points = samples.map((s) => [x(samples.at(-1).time - s.time), y(s[key] / scale[key])]);
    const floor = [[points.at(-1)[0], bottom], [points[0][0], bottom]];
    parts.push(shape("polygon", { class: key, points: [...points, ...floor].join(" ") }));
    parts.push(shape("polyline", { class: key, points: points.join(" ") }));
  }
  $("chart").replaceChildren(...parts);
}
