// The replay of a report. It plays the record that scenarios/runs/replay.py describes.
// Whatever comes from that record reaches the page as text, and never as markup.

const BLUE = "#0072b2";
const ORANGE = "#e69f00";
const RED = "#d55e00";
const GREEN = "#009e73";
const INK = "#1a1a1a";
const FONT = "12px system-ui, sans-serif";

// For each cause of a loss, its color and what it means.
const CAUSES = new Map([
  ["loss", [RED, "The link itself lost it."]],
  ["collision", ["#cc0066", "Another frame was on the air at the receiver."]],
  ["half-duplex", ["#7b3fb3", "The receiver was sending, or turning around."]],
  ["channel-access", ["#8c5a00", "The sender found the channel busy too often, and gave up."]],
  ["out-of-range", ["#556b2f", "The receiver had moved away."]],
  ["weak", ["#556b2f", "It was too weak for the noise."]],
  ["asleep", ["#332288", "The receiver's radio was off."]],
  ["no-cell", ["#8c5a00", "The sender had no cell left."]],
  ["crash", [INK, "The sender or the receiver was down."]],
  ["cut", [INK, "The link was cut."]],
]);
const colorOf = (cause) => CAUSES.get(cause)?.[0] ?? RED;

// The colors of the timeline, in the order of its legend. Rounds take turns with two.
const LOOKS = new Map([
  ["round", "#a9c4d6"],
  ["readout", "#e3c88f"],
  ["return", "#c9b3d9"],
  ["compute", INK],
  ["stuck", "#f0a58a"],
  ["error", RED],
  ["crashed", "#777777"],
  ["away", "#cccccc"],
  ["asleep", "#e4e4ee"],
  ["cell to send", "#bcdcf0"],
  ["cell to listen", "#c5eadf"],
  ["backing off", ORANGE],
  ["waiting for its slot", "#f5dca6"],
  ["sending", BLUE],
  ["receiving", GREEN],
]);
const ODD_ROUND = "#d3e1ea";

// A scene plays for this long for each of its rounds, within these limits.
const ROUND_MS = 900;
const SHORTEST_MS = 2500;
const LONGEST_MS = 20000;
// Beside so many selected nodes, the map shows their registers.
const MOST_STRIPS = 12;

// Small things.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Rows of the record as objects, by the names of their columns. */
function named(rows, ...columns) {
  return rows.map((row) => Object.fromEntries(columns.map((column, k) => [column, row[k]])));
}

/** A function from a node to those of the items that have it under a key. */
function byNode(items, key) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(item[key])) groups.set(item[key], []);
    groups.get(item[key]).push(item);
  }
  return (node) => groups.get(node) ?? [];
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const sortedSet = (numbers) => [...new Set(numbers)].sort((a, b) => a - b);
const numbers = (values) => values.map((value) => value ?? "not finite").join(", ");

function timeText(ns, scaleNs = ns) {
  const [size, unit] = scaleNs >= 1e9 ? [1e9, "s"] : scaleNs >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${Number((ns / size).toPrecision(6))} ${unit}`;
}

/** The place of `value` in a rising list, as a fraction between two of its entries. */
function placeIn(list, value) {
  const next = list.findIndex((entry) => entry > value);
  if (next < 0) return list.length - 1;
  return next - 1 + (value - list[next - 1]) / (list[next] - list[next - 1]);
}

function entryAt(list, place) {
  const before = Math.floor(place);
  return list[before] + (place - before) * ((list[before + 1] ?? list[before]) - list[before]);
}

/** A canvas's context, cleared, and in the page's pixels. */
function freshContext(canvas) {
  const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, window.devicePixelRatio];
  canvas.width = width * ratio;
  canvas.height = height * ratio;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  return [pen, width, height];
}

function strokeLines(pen, lines, color, width, alpha = 1) {
  Object.assign(pen, { strokeStyle: color, lineWidth: width, globalAlpha: alpha });
  pen.beginPath();
  for (const [from, to] of lines) {
    pen.moveTo(...from);
    pen.lineTo(...to);
  }
  pen.stroke();
  pen.globalAlpha = 1;
}

function drawCross(pen, [x, y], size, color) {
  const arm = (sign) => [
    [x - size, y - sign * size],
    [x + size, y + sign * size],
  ];
  strokeLines(pen, [arm(1), arm(-1)], color, size / 2);
}

function drawDot(pen, [x, y], radius, fill, stroke, width = 1) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: fill, strokeStyle: stroke, lineWidth: width });
  if (fill) pen.fill();
  if (stroke) pen.stroke();
}

/** Of things with an `at`, the one nearest to a point, if it is within so many pixels. */
function nearest(things, [x, y], reach) {
  let [best, least] = [null, reach];
  for (const thing of things) {
    const distance = Math.hypot(thing.at[0] - x, thing.at[1] - y);
    if (distance <= least) [best, least] = [thing, distance];
  }
  return best;
}

/** One inference or tick, sorted by node. */
class Scene {
  constructor(stored, record) {
    this.stored = stored;
    this.duration = stored.duration_ns || 1000;
    this.positions = stored.positions ?? record.positions;
    this.edges = stored.edges ?? record.edges;

    const sendings = named(stored.sendings, "sender", "tag", "bytes", "round", "sent", "start");
    this.messages = stored.messages.map(([sending, receiver, fate, end, interferers]) => {
      return { ...sendings[sending], receiver, fate, end: end ?? Infinity, interferers };
    });
    this.frames = named(stored.frames, "sender", "tag", "start", "end", "channel", "heard", "lost");
    this.activities = named(stored.activities, "node", "name", "start", "end");
    this.radio = named(stored.radio, "node", "name", "start", "end");
    this.rounds = named(stored.rounds, "node", "round", "sent", "heard", "missed", "stale");
    this.losses = this.findLosses();

    const receptions = this.frames.flatMap(({ heard, start, end }) => {
      return heard.map((node) => ({ node, start, end }));
    });
    this.receptionsOf = byNode(receptions, "node");
    this.messagesTo = byNode(this.messages, "receiver");
    this.sendingsOf = byNode(sendings, "sender");
    this.framesOf = byNode(this.frames, "sender");
    this.activitiesOf = byNode(this.activities, "node");
    this.radioOf = byNode(this.radio, "node");
    this.roundsOf = byNode(this.rounds, "node");
    this.lossesAt = byNode(this.losses, "receiver");
    this.registersOf = byNode(named(stored.registers, "node", "stage", "times", "entries"), "node");
    this.outputsOf = byNode(
      named(stored.outputs, "node", "time", "values", "choice", "truth"),
      "node",
    );

    // A round is over once the last node has ended it.
    this.roundEnds = new Map();
    for (const round of this.rounds) {
      const name = `round ${round.round}`;
      round.end = this.activitiesOf(round.node).findLast((own) => own.name === name)?.end ?? 0;
      this.roundEnds.set(round.round, Math.max(round.end, this.roundEnds.get(round.round) ?? 0));
    }
    this.steps = sortedSet([0, ...this.roundEnds.values(), this.duration]);
    this.pace();
  }

  /** The messages that were dropped, and the lost frames that are no such message. */
  findLosses() {
    const losses = new Map();
    const add = (loss) => losses.set([loss.sender, loss.receiver, loss.end].join(), loss);
    for (const { lost, ...frame } of this.frames) {
      const what = frame.tag === null ? "An acknowledgment" : `A frame with tag ${frame.tag}`;
      for (const [receiver, cause, interferers] of lost) {
        add({ ...frame, what, receiver, cause, interferers });
      }
    }
    const dropped = this.messages
      .filter(({ fate }) => !["delivered", "late", "in flight"].includes(fate))
      .map((message) => ({
        ...message,
        what: `The message with tag ${message.tag}`,
        cause: message.fate,
      }));
    for (const loss of dropped) losses.delete([loss.sender, loss.receiver, loss.end].join());
    return [...losses.values(), ...dropped].sort((a, b) => a.end - b.end);
  }

  /** Playing lingers where much happens, or a flight of 1 ms would be lost in a wait of 1 s. */
  pace() {
    const times = this.messages.flatMap(({ start, end }) => [start, end]);
    this.times = sortedSet([...this.steps, ...times.filter((time) => time <= this.duration)]);
    const last = this.times.length - 1;
    this.shares = this.times.map((time, k) => (0.75 * k) / last + (0.25 * time) / this.duration);
    this.playMs = clamp(ROUND_MS * this.steps.length, SHORTEST_MS, LONGEST_MS);
  }

  timeAt(share) {
    return entryAt(this.times, placeIn(this.shares, share));
  }

  shareAt(time) {
    return entryAt(this.shares, placeIn(this.times, time));
  }

  /** Which round is going on, or which end just then. */
  stageAt(time) {
    const rounds = [...this.roundEnds];
    const ending = rounds.filter(([, end]) => end === time).map(([round]) => round);
    if (ending.length > 1) return `end of rounds ${ending[0]} to ${ending.at(-1)}`;
    if (ending.length) return `end of round ${ending[0]}`;
    const present = rounds.find(([, end]) => time < end);
    if (present) return `round ${present[0]}`;
    return rounds.length ? "after the rounds" : "";
  }

  /** The ledger's terms, up to a time. */
  counts(time) {
    const counts = new Map([
      ["sent", 0],
      ["delivered", 0],
      ["late", 0],
      ["in flight", 0],
    ]);
    const add = (name, amount = 1) => counts.set(name, (counts.get(name) ?? 0) + amount);
    for (const { sent, end, fate } of this.messages) {
      if (sent > time) continue;
      add("sent");
      add(end > time ? "in flight" : fate);
      if (fate === "late" && end <= time) add("delivered");
    }
    for (const { stale, end } of this.rounds) {
      if (stale.length && end <= time) add("stale", stale.length);
    }
    return counts;
  }

  /** The nodes whose values have got to a node, over any hops, in the rounds that it has ended. */
  sources(node, time) {
    const found = new Set([node]);
    const ended = this.roundsOf(node).filter(({ end }) => end <= time);
    for (const { round } of ended.reverse()) {
      for (const known of [...found]) {
        const own = this.roundsOf(known).find((other) => other.round === round);
        for (const sender of own?.heard ?? []) found.add(sender);
      }
    }
    return found;
  }

  outputOf(node, time) {
    return this.outputsOf(node).find((output) => output.time <= time);
  }
}

/** The graph, with the messages on its links and the registers beside its nodes. */
class NetworkMap {
  constructor(canvas, player) {
    this.canvas = canvas;
    this.player = player;
    this.marks = [];
    const { backdrop } = player.record;
    if (backdrop) {
      this.picture = element("img", { onload: () => this.draw() });
      this.picture.src = `data:image/png;base64,${backdrop.png}`;
    }
    canvas.addEventListener("click", ({ offsetX, offsetY }) => this.choose([offsetX, offsetY]));
  }

  choose(point) {
    const shown = this.places.slice(0, this.player.record.shown);
    const nodes = shown.map((at, node) => ({ at, node })).filter(({ at }) => at);
    const found = nearest([...this.marks, ...nodes], point, 12);
    if (found?.loss) this.player.chooseLoss(found.loss);
    else if (found) this.player.chooseNode(found.node);
  }

  /** From meters to pixels, the same in all scenes. */
  projection(width, height) {
    const { record } = this.player;
    const points = record.scenes.flatMap((scene) => scene.positions ?? record.positions);
    const [left, right, bottom, top] = record.backdrop?.extent ?? [];
    if (record.backdrop) points.push([left, bottom], [right, top]);
    const [[x0, x1], [y0, y1]] = [0, 1].map((axis) => {
      const values = sortedSet(points.filter(Boolean).map((point) => point[axis]));
      return [values[0], values.at(-1)];
    });
    const scale = Math.min((width - 90) / (x1 - x0 || 1), (height - 70) / (y1 - y0 || 1));
    return ([x, y]) => [
      width / 2 + scale * (x - (x0 + x1) / 2),
      height / 2 - scale * (y - (y0 + y1) / 2),
    ];
  }

  draw() {
    const { scene, record, loss } = this.player;
    const [pen, width, height] = freshContext(this.canvas);
    const project = this.projection(width, height);
    this.places = scene.positions.map((point) => point && project(point));
    if (this.picture?.complete) {
      const [left, right, bottom, top] = record.backdrop.extent;
      const [[x0, y0], [x1, y1]] = [project([left, top]), project([right, bottom])];
      pen.drawImage(this.picture, x0, y0, x1 - x0, y1 - y0);
    }
    const thickness = clamp(25 / Math.sqrt(scene.edges.length), 0.3, 1.2);
    strokeLines(pen, this.lines(scene.edges), "#cfcfcf", thickness);
    this.drawMessages(pen, thickness);
    if (loss) {
      const interference = loss.interferers.map((other) => [other, loss.receiver]);
      strokeLines(pen, this.lines([[loss.sender, loss.receiver]]), colorOf(loss.cause), 3);
      pen.setLineDash([5, 4]);
      strokeLines(pen, this.lines(interference), INK, 2);
      pen.setLineDash([]);
    }
    this.drawNodes(pen);
    this.drawRegisters(pen, width);
  }

  lines(pairs) {
    const ends = pairs.map((pair) => pair.map((node) => this.places[node]));
    return ends.filter(([from, to]) => from && to);
  }

  between({ sender, receiver }, share) {
    const [from, to] = [this.places[sender], this.places[receiver]];
    return from && to && from.map((start, axis) => start + share * (to[axis] - start));
  }

  /** Those under way as dots. Those of the present round stay, as lines or as crosses. */
  drawMessages(pen, thickness) {
    const { scene, time } = this.player;
    const since = scene.steps.findLast((step) => step < time) ?? 0;
    const isRecent = ({ start, end }) => {
      // What a link loses is lost at once, and belongs to the round that begins then.
      if (start === end) return since <= end && (end < time || time === scene.duration);
      return since < end && end <= time;
    };
    const came = scene.messages.filter((m) => isRecent(m) && !CAUSES.has(m.fate));
    strokeLines(
      pen,
      this.lines(came.map((m) => [m.sender, m.receiver])),
      BLUE,
      thickness,
      0.35 * thickness,
    );
    for (const message of scene.messages) {
      if (time < message.start || time >= message.end) continue;
      const share =
        (time - message.start) / (Math.min(message.end, scene.duration) - message.start);
      const at = this.between(message, (share || 0) * (message.fate === "delivered" ? 1 : 0.7));
      if (at) drawDot(pen, at, 1 + 1.5 * thickness, BLUE);
    }
    this.marks = scene.losses
      .filter(isRecent)
      .map((loss) => ({ loss, at: this.between(loss, 0.7) }))
      .filter(({ at }) => at);
    for (const { loss, at } of this.marks)
      drawCross(pen, at, 2 + 2 * thickness, colorOf(loss.cause));
  }

  drawNodes(pen) {
    const { scene, record, time, node: chosen, loss } = this.player;
    const radius = clamp(55 / Math.sqrt(record.shown), 3, 8);
    const sources = scene.sources(chosen, time);
    for (const [node, at] of this.places.entries()) {
      if (!at) continue;
      const state = scene.activitiesOf(node).find(({ name, start, end }) => {
        return ["stuck", "crashed", "error"].includes(name) && start <= time && time <= end;
      });
      let fill = sources.has(node) ? "#f6c75a" : "white";
      if (scene.outputOf(node, time)) fill = GREEN;
      if (state) fill = LOOKS.get(state.name);
      const isSelected = record.selected.includes(node) || record.sinks.includes(node);
      if (node >= record.shown) drawDot(pen, at, 2, "#aaaaaa");
      else drawDot(pen, at, radius + 2 * isSelected, fill, INK, isSelected ? 2.2 : 0.8);
      if (node === chosen) drawDot(pen, at, radius + 6, null, BLUE, 2);
    }
    const spelled = record.shown <= 20 ? [...Array(record.shown).keys()] : [chosen];
    const involved = loss ? [loss.sender, loss.receiver, ...loss.interferers] : [];
    for (const node of new Set([...spelled, ...involved, ...record.sinks.slice(0, MOST_STRIPS)])) {
      const at = this.places[node];
      const output = record.sinks.includes(node) && scene.outputOf(node, time);
      const role = record.sinks.includes(node) ? "sink " : "";
      const answer = output ? ` answers ${output.choice ?? numbers(output.values)}` : "";
      const text = role + this.player.label(node).slice(0, 24) + answer;
      if (at) this.drawText(pen, text, at[0], at[1] + radius + 16);
    }
  }

  drawText(pen, text, x, y) {
    const half = pen.measureText(text).width / 2 + 3;
    const middle = clamp(x, half, this.canvas.clientWidth - half);
    pen.fillStyle = "rgb(255 255 255 / 88%)";
    pen.fillRect(middle - half, y - 8, 2 * half, 16);
    Object.assign(pen, { fillStyle: INK, textAlign: "center" });
    pen.fillText(text, middle, y);
  }

  /** A box for each entry of a node's present stage, as dark as its first feature is large. */
  drawRegisters(pen, width) {
    const { scene, record, time, node: chosen } = this.player;
    for (const node of new Set([...record.selected.slice(0, MOST_STRIPS), chosen])) {
      const register = scene.registersOf(node).findLast(({ times }) => times[0] <= time);
      if (!register || !this.places[node]) continue;
      const values = register.entries.map(([first]) => first ?? 0);
      const largest = Math.max(...values.map(Math.abs)) || 1;
      const side = Math.min(12, 150 / values.length);
      const length = side * values.length;
      const left = clamp(this.places[node][0] - length / 2, 1, width - length - 1);
      const top = this.places[node][1] - 29;
      for (const [entry, value] of values.entries()) {
        const box = [left + side * entry, top, side, 12];
        Object.assign(pen, { fillStyle: "white", strokeStyle: INK, lineWidth: 0.8 });
        pen.fillRect(...box);
        if ((register.times[entry] ?? Infinity) <= time) {
          pen.fillStyle = value < 0 ? RED : BLUE;
          pen.globalAlpha = 0.3 + (0.7 * Math.abs(value)) / largest;
          pen.fillRect(...box);
          pen.globalAlpha = 1;
        }
        pen.strokeRect(...box);
      }
    }
  }
}

const ROW = 20;
const AXIS = 22;
const GUTTER = 90;

/** A row for each node: above, what its program does, and below, its radio or its messages. */
class Timeline {
  constructor(box, player) {
    this.box = box;
    this.canvas = box.querySelector("canvas");
    this.player = player;
    this.marks = [];
    this.zoom = 1;
    this.from = 0;
    const height = AXIS + ROW * player.record.shown;
    box.firstElementChild.style.height = `${height}px`;
    this.canvas.style.height = `${Math.min(height, AXIS + 18 * ROW)}px`;
    box.style.height = this.canvas.style.height;
    box.addEventListener("scroll", () => this.draw());
    this.canvas.addEventListener("click", ({ offsetX, offsetY }) => this.choose(offsetX, offsetY));
  }

  get span() {
    return this.player.scene.duration / this.zoom;
  }

  x(time) {
    return GUTTER + ((time - this.from) / this.span) * (this.canvas.clientWidth - GUTTER - 12);
  }

  choose(x, y) {
    const node = Math.floor((y - AXIS + this.box.scrollTop) / ROW);
    const mark = nearest(this.marks, [x, y], 6);
    if (mark) return this.player.chooseLoss(mark.loss);
    const share = (x - GUTTER) / (this.x(this.from + this.span) - GUTTER);
    if (x >= GUTTER) this.player.stopAt(this.from + share * this.span);
    if (y > AXIS && node < this.player.record.shown) this.player.chooseNode(node);
  }

  magnify(factor) {
    this.zoom = clamp(this.zoom * factor, 1, this.player.scene.duration / 1000 + 1);
    this.from = this.player.time - this.span / 2;
    this.draw();
  }

  reveal(node) {
    const hidden = this.canvas.clientHeight - AXIS - ROW;
    const { scrollTop } = this.box;
    if (node * ROW < scrollTop || node * ROW > scrollTop + hidden) {
      this.box.scrollTop = node * ROW - hidden / 2;
    }
  }

  draw() {
    const { scene, record, time, node: chosen, loss } = this.player;
    if (time < this.from || time > this.from + this.span) this.from = time - this.span / 4;
    this.from = clamp(this.from, 0, scene.duration - this.span);
    const [pen, width, height] = freshContext(this.canvas);
    const first = Math.floor(this.box.scrollTop / ROW);
    this.marks = [];
    for (let node = first; node < Math.min(record.shown, first + height / ROW); node++) {
      const top = AXIS + node * ROW - this.box.scrollTop;
      this.drawRow(pen, node, top);
      pen.fillStyle = loss?.interferers.includes(node) ? "#ffd9e8" : "white";
      if (node === chosen) pen.fillStyle = "#d9ecf7";
      pen.fillRect(0, top, GUTTER - 5, ROW);
      Object.assign(pen, { fillStyle: INK, textAlign: "right" });
      pen.fillText(this.player.label(node).slice(-11), GUTTER - 10, top + ROW / 2);
    }
    this.drawAxis(pen, width);
    strokeLines(pen, [[AXIS - 4, height].map((y) => [this.x(time), y])], INK, 1);
  }

  drawRow(pen, node, top) {
    const { scene, record, loss: chosen } = this.player;
    const bar = ({ start, end }, color, y = 7, height = 10) => {
      if (end < this.from || start > this.from + this.span) return;
      const [left, right] = [start, end].map((time) => {
        return this.x(clamp(time, this.from, this.from + this.span));
      });
      pen.fillStyle = color;
      pen.fillRect(left, top + y, Math.max(right - left, 1.5), height);
    };
    for (const activity of scene.activitiesOf(node)) {
      const [kind, round] = activity.name.split(" ");
      bar(activity, round % 2 ? ODD_ROUND : LOOKS.get(kind), 2, 4);
    }
    if (record.cells) {
      bar({ start: 0, end: scene.duration }, LOOKS.get("asleep"));
      for (const cell of this.cells("listens", node)) bar(cell, LOOKS.get("cell to listen"));
      for (const cell of this.cells("sends", node)) bar(cell, LOOKS.get("cell to send"));
    }
    for (const activity of scene.radioOf(node)) bar(activity, LOOKS.get(activity.name));
    for (const reception of scene.receptionsOf(node)) bar(reception, GREEN, 9, 6);
    for (const frame of scene.framesOf(node)) bar(frame, BLUE);
    if (!scene.frames.length) {
      // Links have no airtime to show, so a message is two instants.
      for (const { fate, end } of scene.messagesTo(node)) {
        if (!CAUSES.has(fate)) bar({ start: end, end }, GREEN, 12, 5);
      }
      for (const { sent } of scene.sendingsOf(node)) bar({ start: sent, end: sent }, BLUE, 7, 5);
    }
    for (const { stale, end } of scene.roundsOf(node)) {
      if (stale.length) drawDot(pen, [this.x(end), top + 4], 3.5, ORANGE, INK, 0.8);
    }
    for (const loss of scene.lossesAt(node)) {
      const at = [this.x(loss.end), top + 12];
      if (at[0] < GUTTER) continue;
      this.marks.push({ loss, at });
      drawCross(pen, at, 3.5, colorOf(loss.cause));
      if (loss === chosen) drawDot(pen, at, 8, null, INK, 1.5);
    }
  }

  /** Those in view, unless they are too narrow to see. */
  *cells(kind, node) {
    const { slot_ns: slotNs, length, end, [kind]: slots } = this.player.record.cells;
    const last = Math.min(end, (this.from + this.span) / slotNs);
    if (this.span / slotNs > this.canvas.clientWidth) return;
    for (let lap = length * Math.floor(this.from / slotNs / length); lap < last; lap += length) {
      for (const slot of slots[node].filter((slot) => lap + slot < last)) {
        yield { start: (lap + slot) * slotNs, end: (lap + slot + 1) * slotNs };
      }
    }
  }

  drawAxis(pen, width) {
    pen.fillStyle = "white";
    pen.fillRect(0, 0, width, AXIS);
    const rough = (this.span * 110) / width;
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((multiple) => multiple * decade >= rough);
    Object.assign(pen, { fillStyle: "#555555", textAlign: "center" });
    for (let k = Math.ceil(this.from / step); this.x(k * step) < width - 25; k++) {
      pen.fillText(timeText(k * step, this.from + this.span), this.x(k * step), 8);
      pen.fillRect(this.x(k * step), AXIS - 6, 1, 5);
    }
  }
}

/** The chosen node and loss, in words. What has yet to happen is faint. */
class Panel {
  constructor(root, player) {
    this.about = root.querySelector(".about");
    this.why = root.querySelector(".why");
    this.player = player;
    this.timed = [];
  }

  /** An element that is marked until a time has come. */
  from(time, made) {
    this.timed.push([time ?? Infinity, made]);
    return made;
  }

  update() {
    for (const [time, made] of this.timed) made.classList.toggle("later", time > this.player.time);
  }

  describe() {
    const { scene, node } = this.player;
    this.timed = [];
    const section = (title, name, items) => {
      if (!items.length) return [];
      return [element("h3", {}, title), element("ul", { className: name }, ...items)];
    };
    const registers = scene.registersOf(node).map((register) => this.register(register));
    const rounds = scene.roundsOf(node).map((round) => this.round(round));
    const losses = scene.lossesAt(node).map((own) => this.loss(own));
    this.about.replaceChildren(
      ...section("Output", "output", this.output(node)),
      ...section("Register", "registers", registers),
      ...section("Rounds", "rounds", [...rounds, ...this.troubles(node)]),
      ...section("Lost on the way to it", "losses", losses),
    );
    this.explain();
  }

  explain() {
    const { loss } = this.player;
    this.why.hidden = !loss;
    this.why.textContent = loss ? this.explanation(loss) : "";
  }

  names(nodes) {
    return nodes.map((node) => this.player.label(node)).join(", ");
  }

  output(node) {
    return this.player.scene.outputsOf(node).map(({ time, values, choice, truth }) => {
      const verdict =
        truth === null ? "" : choice === truth ? ", which is right" : `, not ${truth}`;
      const text = choice === null ? numbers(values) : `Class ${choice}${verdict}`;
      return this.from(time, element("li", {}, `${text}, at ${timeText(time)}.`));
    });
  }

  register({ stage, times, entries }) {
    const boxes = entries.map((values, entry) => {
      const text = times[entry] === null ? "none" : numbers(values).replaceAll(", ", "\n");
      return this.from(times[entry], element("span", { className: "entry" }, text));
    });
    const { scene, node } = this.player;
    const title = scene.registersOf(node).length > 1 ? `Stage ${stage} ` : "";
    return element("li", {}, title, ...boxes);
  }

  round({ node, round, sent, heard, missed, stale, end }) {
    const item = element("li", {}, element("b", {}, `Round ${round}. `), `Sent ${numbers(sent)}. `);
    item.append(`Heard ${this.names(heard) || "nobody"}. `);
    const messages = this.player.scene.messagesTo(node).filter((own) => own.round === round);
    const silent = missed.filter((sender) => !messages.some((own) => own.sender === sender));
    const unheard = missed.filter((sender) => !silent.includes(sender));
    if (unheard.length) item.append(element("em", {}, `Missed ${this.names(unheard)}. `));
    if (silent.length) item.append(`Nothing was sent to it by ${this.names(silent)}. `);
    for (const [sender, earlier] of stale) {
      const text = `From ${this.player.label(sender)} it took the value of round ${earlier}. `;
      item.append(element("em", {}, text));
    }
    return this.from(end, item);
  }

  troubles(node) {
    const words = new Map([
      ["stuck", "Stuck from"],
      ["crashed", "Down from"],
      ["error", "Raised at"],
    ]);
    const found = this.player.scene.activitiesOf(node).filter(({ name }) => words.has(name));
    return found.map(({ name, start }) => {
      const text = `${words.get(name)} ${timeText(start)}.`;
      return this.from(start, element("li", {}, element("em", {}, text)));
    });
  }

  loss(loss) {
    const text = `${timeText(loss.end)}, from ${this.player.label(loss.sender)}: ${loss.cause}`;
    const button = element("button", { onclick: () => this.player.chooseLoss(loss) }, text);
    return this.from(loss.end, element("li", {}, button));
  }

  explanation({ what, sender, receiver, end, cause, interferers }) {
    const way = `from ${this.player.label(sender)} to ${this.player.label(receiver)}`;
    const who = interferers.length > 1 ? "The interferers were" : "The interferer was";
    return [
      `${what} ${way} was lost at ${timeText(end)}: ${cause}.`,
      CAUSES.get(cause)?.[1] ?? "",
      interferers.length ? `${who} ${this.names(interferers)}.` : "",
    ].join(" ");
  }
}

/** The state of the replay, and its controls. */
class Player {
  constructor(root, record) {
    this.root = root;
    this.record = record;
    this.scenes = [];
    this.isPlaying = false;
    this.map = new NetworkMap(this.part("map"), this);
    this.timeline = new Timeline(this.part("timeline"), this);
    this.panel = new Panel(root, this);
    this.part("scene").append(...record.scenes.map((scene) => new Option(this.title(scene))));
    const shown = record.labels.slice(0, record.shown);
    this.part("node").append(...shown.map((label) => new Option(label)));
    this.listen();
    this.node = record.sinks[0] < record.shown ? record.sinks[0] : 0;
    this.open(0);
    this.chooseNode(this.node);
  }

  part(name) {
    return this.root.querySelector(`.${name}`);
  }

  label(node) {
    return String(this.record.labels[node]);
  }

  title({ inference, trouble, ledger }) {
    const name = `${this.record.is_stream ? "Tick" : "Inference"} ${inference}`;
    const remark = !trouble ? "" : ledger ? ", which stalled" : ", which raised";
    return name + (inference < 0 ? " of the warm-up" : "") + remark;
  }

  listen() {
    const clicks = {
      play: () => this.play(!this.isPlaying),
      back: () => this.step(-1),
      forward: () => this.step(1),
      closer: () => this.timeline.magnify(2),
      farther: () => this.timeline.magnify(0.5),
    };
    for (const [name, act] of Object.entries(clicks)) this.part(name).onclick = act;
    this.part("scene").onchange = ({ target }) => this.open(target.selectedIndex);
    this.part("node").onchange = ({ target }) => this.chooseNode(target.selectedIndex);
    this.part("scrubber").oninput = ({ target }) => this.stopAt(this.scene.timeAt(+target.value));
    const keys = new Map([
      [" ", clicks.play],
      ["ArrowLeft", clicks.back],
      ["ArrowRight", clicks.forward],
      ["ArrowUp", () => this.chooseNode(Math.max(this.node - 1, 0))],
      ["ArrowDown", () => this.chooseNode(Math.min(this.node + 1, this.record.shown - 1))],
      ["Home", () => this.stopAt(0)],
      ["End", () => this.stopAt(this.scene.duration)],
      ["+", clicks.closer],
      ["-", clicks.farther],
    ]);
    this.root.addEventListener("keydown", (event) => {
      // A control keeps its own keys, and the browser its shortcuts.
      const isTaken = event.target.matches(event.key === " " ? "button, select" : "select, input");
      if (isTaken || event.ctrlKey || event.metaKey || event.altKey || !keys.has(event.key)) return;
      event.preventDefault();
      keys.get(event.key)();
    });
    window.addEventListener("resize", () => this.seek(this.time));
  }

  open(number) {
    const stored = this.record.scenes[number];
    this.scenes[number] ??= new Scene(stored, this.record);
    Object.assign(this, { number, scene: this.scenes[number], loss: null });
    this.part("scene").selectedIndex = number;
    this.part("trouble").textContent = stored.trouble ?? "";
    this.part("trouble").hidden = !stored.trouble;
    this.drawLegend();
    this.panel.describe();
    this.seek(0);
  }

  /** Whether the scene so many places on is the tick next to this one. */
  adjoins(direction) {
    const other = this.record.scenes[this.number + direction];
    return this.record.is_stream && other?.inference === this.scene.stored.inference + direction;
  }

  seek(time) {
    this.time = clamp(time, 0, this.scene.duration);
    this.part("scrubber").value = this.scene.shareAt(this.time);
    const now = Math.min(Math.round(this.time), this.scene.stored.duration_ns);
    const stage = this.scene.stageAt(now);
    const text = timeText(now, this.scene.duration) + (stage && `, ${stage}`);
    this.part("clock").textContent = text;
    this.part("scrubber").setAttribute("aria-valuetext", text);
    const counts = [...this.scene.counts(this.time)].map(([name, count]) => {
      const figure = element("b", {}, count.toLocaleString("en-US"));
      figure.dataset.count = name;
      return element("span", {}, figure, CAUSES.has(name) ? ` lost (${name})` : ` ${name}`);
    });
    this.part("counts").replaceChildren(...counts);
    this.map.draw();
    this.timeline.draw();
    this.panel.update();
  }

  stopAt(time) {
    this.play(false);
    this.seek(time);
  }

  step(direction) {
    const { steps } = this.scene;
    const later = steps.find((step) => step > this.time);
    const next = direction > 0 ? later : steps.findLast((step) => step < this.time);
    if (next !== undefined || !this.adjoins(direction)) return this.stopAt(next ?? this.time);
    this.open(this.number + direction);
    this.stopAt(direction > 0 ? 0 : this.scene.duration);
  }

  play(isPlaying) {
    cancelAnimationFrame(this.request);
    this.isPlaying = isPlaying;
    this.part("play").textContent = isPlaying ? "Pause" : "Play";
    if (!isPlaying) return;
    if (this.time === this.scene.duration) this.seek(0);
    let lastMs = null;
    const advance = (nowMs) => {
      const { scene } = this;
      const share = scene.shareAt(this.time) + (nowMs - (lastMs ?? nowMs)) / scene.playMs;
      lastMs = nowMs;
      if (share < 1) this.seek(scene.timeAt(share));
      else if (this.adjoins(1)) this.open(this.number + 1);
      else return this.stopAt(scene.duration);
      this.request = requestAnimationFrame(advance);
    };
    this.request = requestAnimationFrame(advance);
  }

  chooseNode(node) {
    Object.assign(this, { node, loss: null });
    this.part("node").selectedIndex = node;
    this.timeline.reveal(node);
    this.panel.describe();
    this.seek(this.time);
  }

  chooseLoss(loss) {
    const node = loss.receiver < this.record.shown ? loss.receiver : loss.sender;
    if (node !== this.node) this.chooseNode(node);
    this.loss = loss;
    this.panel.explain();
    this.stopAt(loss.end);
    // Near enough to see the frames that it met.
    const wanted = loss.interferers.length ? 30 * (loss.end - loss.start) : Infinity;
    if (0 < wanted && wanted < this.timeline.span)
      this.timeline.magnify(this.timeline.span / wanted);
  }

  drawLegend() {
    const { scene, record } = this;
    const names = [...scene.activities, ...scene.radio].map(({ name }) => name);
    const present = new Set([...names, "round", "sending", "receiving"]);
    if (record.cells) present.add("asleep").add("cell to send").add("cell to listen");
    const entry = (sign, color, text) => {
      const mark = element("b", {}, sign);
      mark.style.color = color;
      return element("span", {}, mark, ` ${text}`);
    };
    const causes = [...new Set(scene.losses.map(({ cause }) => cause))];
    const crosses = () => causes.map((cause) => entry("✕", colorOf(cause), cause));
    const looks = [...LOOKS].filter(([name]) => present.has(name));
    const hasStale = scene.rounds.some(({ stale }) => stale.length);
    this.part("timeline-legend").replaceChildren(
      ...looks.map(([name, color]) => entry("■", color, name)),
      ...crosses(),
      ...(hasStale ? [entry("●", ORANGE, "took a stale value")] : []),
    );
    const states = looks.filter(([name]) => ["stuck", "crashed", "error"].includes(name));
    this.part("map-legend").replaceChildren(
      entry("•", BLUE, "message"),
      ...crosses(),
      entry("●", "#f6c75a", "has reached the chosen node"),
      entry("●", GREEN, "has its output"),
      ...states.map(([name, color]) => entry("●", color, name)),
    );
  }
}

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const root = document.getElementById("replay");
new Player(root, await unpack(root.dataset.record));
root.removeAttribute("aria-busy");
