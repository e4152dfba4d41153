"use strict";
// Everything is added as text nodes, so no logged text can become markup.
const byId = (id) => document.getElementById(id);
const form = byId("filter");

function make(tag, className, children) {
  const element = document.createElement(tag);
  element.className = className;
  for (const child of children) element.append(child);
  return element;
}

const row = (cells) => make("tr", "", cells.map((cell) => make("td", "", [cell].flat())));
const counted = (number) => (number ?? 0).toLocaleString("en");
const fixed = (number) => (number === null ? "" : number.toFixed(3));

let decisions = [];
let hasMore = false;
let position = -1;
let filter = new URLSearchParams();
// The decision whose conversation is on the screen. No other can be labelled.
let shown = null;
let isSaving = false;

async function ask(route, query, options = {}) {
  const headers = { "x-review-token": location.hash.slice(1) };
  const address = `/${route}?${new URLSearchParams(query)}`;
  const response = await fetch(address, { headers, ...options }).catch(() => {
    throw new Error("`guardrail review` is not running");
  });
  const body = await response.json().catch(() => ({ error: "see the command's terminal" }));
  if (!response.ok) throw new Error(body.error);
  return body;
}

function reporting(action) {
  return async (...values) => {
    byId("problem").textContent = "";
    try {
      await action(...values);
    } catch (error) {
      byId("problem").textContent = error.message;
    }
  };
}

function actionOf(taken, ifEnforced) {
  const badge = make("span", ifEnforced, [ifEnforced]);
  return taken === ifEnforced ? [badge] : [badge, " in shadow"];
}

function offer(select, values) {
  const present = new Set([...select.options].map((option) => option.value));
  for (const value of values) {
    if (!present.has(value)) select.add(new Option(value, value));
  }
}

async function showOverview() {
  const asked = filter;
  const overview = await ask("overview", asked);
  if (asked !== filter) return;
  const { all, right, wrong } = overview.counts;
  byId("log").textContent = overview.log;
  byId("count").textContent =
    `Decisions: ${counted(all)} (${counted(right)} right, ${counted(wrong)} wrong)`;
  byId("remarks").replaceChildren(...overview.remarks.map((remark) => make("li", "", [remark])));
  offer(byId("rule"), overview.rules);
  offer(byId("key"), overview.keys);
  const totals = overview.totals.map((total) => {
    const figures = [total.matched, total.decided, total.right, total.wrong];
    const line = row([total.rule, ...figures.map(counted)]);
    const isChosen = total.rule === byId("rule").value;
    line.setAttribute("aria-current", isChosen);
    line.addEventListener("click", reporting(async () => {
      byId("rule").value = isChosen ? "" : total.rule;
      await applyFilter();
    }));
    return line;
  });
  byId("totals").replaceChildren(...totals);
}

function listRow(decision, index) {
  const time = decision.name.replace(/^(....)(..)(..)T(..)(..)(..).*/, "$1-$2-$3 $4:$5:$6");
  const line = row([
    time, decision.stage, actionOf(decision.action, decision.shadow_action),
    decision.rules.join(", "), fixed(decision.score), decision.review ?? "",
  ]);
  line.addEventListener("click", reporting(() => select(index)));
  return line;
}

async function loadMore() {
  const list = decisions;
  const length = list.length;
  const query = new URLSearchParams(filter);
  if (length) query.set("before", list.at(-1).name);
  const page = await ask("decisions", query);
  if (list !== decisions || list.length !== length) return;
  for (const decision of page.decisions) {
    byId("list").append(listRow(decision, list.length));
    list.push(decision);
  }
  hasMore = page.has_more;
  byId("more").hidden = !hasMore;
}

async function applyFilter() {
  filter = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", `?${filter}${location.hash}`);
  decisions = [];
  hasMore = false;
  position = -1;
  shown = null;
  byId("list").replaceChildren();
  byId("detail").hidden = true;
  await loadMore();
  await Promise.all([select(0), showOverview()]);
}

function turnOf({ stage, tool, is_context: isContext, pieces }) {
  const reasons = [...new Set(pieces.flatMap((piece) => piece.reasons))];
  const title = [stage.replace("_", " "), tool, reasons.join(", ")].filter(Boolean).join(" · ");
  const nodes = pieces.map((piece) => {
    if (!piece.reasons.length) return piece.text;
    const mark = make("mark", "", [piece.text]);
    mark.title = piece.reasons.join(", ");
    return mark;
  });
  const parts = [make("div", "hint", [title]), make("div", "text", nodes)];
  return make("div", isContext ? "turn context" : "turn", parts);
}

function factsOf({ record, matched, place }) {
  const scores = (record.evidence.readings ?? []).map(({ stage, score, thresholds }) =>
    `${stage} ${fixed(score)} (uncertain from ${fixed(thresholds.uncertain)}, ` +
    `harmful from ${fixed(thresholds.harmful)})`);
  const votes = record.votes.map((vote) =>
    `${vote.judge}: ${vote.verdict ?? (vote.skipped ? "not needed" : `failed (${vote.failure})`)}`);
  const listed = (entries) => entries.map(([name, score]) => `${name} ${fixed(score)}`).join(", ");
  return {
    Matched: matched.join(", "),
    Scores: scores.join("\n") || "the encoder did not run",
    Categories: listed(Object.entries(record.categories).filter(([, score]) => score >= 0.1)),
    Signals: listed(Object.entries(record.signals)),
    Escalation: record.escalation.join(", "),
    Votes: votes.join("\n") || "no judge was asked",
    Failures: record.failures.join("\n"),
    Stream: record.scope.partial ? "it ended early, and this is its last piece" : "",
    Key: record.key,
    Time: record.time,
    Id: record.id,
    Line: place,
  };
}

function showDetail(detail) {
  const { harm, expected } = detail.if_wrong;
  const by = detail.rules.length ? ` by ${detail.rules.join(", ")}` : "";
  const meaning = `${harm ? `it is ${harm}, and ` : ""}the action should be ${expected}`;
  byId("question").replaceChildren(
    `The ${detail.record.stage}: `, ...actionOf(detail.record.action, detail.shadow_action), by,
    make("div", "hint", [`Wrong means that ${meaning}.`]),
  );
  const turns = detail.texts?.map(turnOf) ?? ["This decision was logged without its text."];
  byId("conversation").replaceChildren(make("div", "", turns));
  const facts = Object.entries(factsOf(detail)).filter(([, value]) => value);
  byId("facts").replaceChildren(
    ...facts.flatMap(([name, value]) => [make("dt", "", [name]), make("dd", "", [value])]),
  );
  byId("detail").hidden = false;
  byId("detail").scrollTop = 0;
  const marks = byId("conversation").querySelectorAll(".turn:not(.context) mark");
  (marks[0] ?? byId("conversation").querySelector(".turn:last-child .hint"))
    ?.scrollIntoView({ block: "nearest" });
}

async function select(index) {
  if (index >= decisions.length && hasMore) await loadMore();
  const decision = decisions[index];
  if (!decision) return;
  const lines = byId("list").children;
  lines[position]?.removeAttribute("aria-current");
  position = index;
  shown = null;
  lines[index].setAttribute("aria-current", true);
  lines[index].scrollIntoView({ block: "nearest" });
  const detail = await ask("decision", { name: decision.name }).catch((error) => {
    byId("detail").hidden = true;
    throw error;
  });
  if (decisions[position] !== decision) return;
  showDetail(detail);
  shown = decision;
}

async function label(review) {
  if (!shown || isSaving) return;
  const decision = shown;
  const cell = byId("list").children[position].lastChild;
  const body = JSON.stringify({ decision: decision.name, review });
  isSaving = true;
  try {
    await ask("label", {}, { method: "POST", body });
  } catch (error) {
    throw new Error(`The label was not saved: ${error.message}`);
  } finally {
    isSaving = false;
  }
  cell.textContent = review ?? "";
  if (review && shown === decision) await select(position + 1);
  await showOverview();
}

const KEYS = {
  r: () => label("right"),
  w: () => label("wrong"),
  u: () => label(null),
  j: () => select(position + 1),
  k: () => select(position - 1),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isForBrowser = event.ctrlKey || event.metaKey || event.altKey;
  // A key that is held down may move, but must not label what nobody has read.
  const isHeldLabel = event.repeat && !"jk".includes(key);
  if (!Object.hasOwn(KEYS, key) || isForBrowser || isHeldLabel) return;
  if (event.target.matches("input, select")) return;
  event.preventDefault();
  reporting(KEYS[key])();
});
byId("right").addEventListener("click", reporting(KEYS.r));
byId("wrong").addEventListener("click", reporting(KEYS.w));
byId("clear").addEventListener("click", reporting(KEYS.u));
byId("more").addEventListener("click", reporting(loadMore));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  reporting(applyFilter)();
});
form.addEventListener("change", (event) => {
  if (event.target.matches("select")) event.target.blur();  // or it would take the next R or W
  reporting(applyFilter)();
});

for (const [name, value] of new URLSearchParams(location.search)) {
  const field = form.querySelector(`[name="${CSS.escape(name)}"]`);
  if (field?.matches("select")) offer(field, [value]);
  // A time field takes no zone, and no digits past the millisecond.
  if (field) field.value = field.matches("input") ? value.replace("Z", "").slice(0, 23) : value;
}
reporting(applyFilter)();
