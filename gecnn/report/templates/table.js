// The table of candidates. Only one page of it is ever in the document, so its length costs nothing.

const PAGE = 20;

function element(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function setUpTable(card) {
  const { columns, rows, percent } = JSON.parse(card.querySelector("script").textContent);
  const [filter, count, previous, next] = card.querySelector("header").children;
  const body = card.querySelector("tbody");
  const formats = {
    count: (value) => value.toLocaleString("en"),
    fitness: (value) => (percent ? `${(100 * value).toFixed(2)}%` : Number(value.toPrecision(6))),
  };
  const textual = (kind) => kind === "text" || kind === "long";
  const style = (kind) => (textual(kind) ? kind : "number");
  let shown = rows;
  let first = 0;

  function show() {
    body.replaceChildren();
    for (const row of shown.slice(first, first + PAGE)) {
      const line = element(body, "tr", "", shown.length === 1 ? "open" : "");
      columns.forEach(([, , kind], place) => {
        element(line, "td", row[place] === null ? "" : (formats[kind] ?? String)(row[place]), style(kind));
      });
      if (row.at(-1)) element(line.lastChild, "span", row.at(-1), "reason");
      line.addEventListener("click", () => getSelection().isCollapsed && line.classList.toggle("open"));
    }
    const [from, to, all] = [first + 1, first + body.rows.length, shown.length].map(formats.count);
    count.value = shown.length ? `${from} to ${to} of ${all}` : "None matches";
    previous.disabled = first === 0;
    next.disabled = first + PAGE >= shown.length;
  }

  function select() {
    const wanted = filter.value.trim().toLowerCase();
    const matches = /^\d+:\d+$/.test(wanted)
      ? ([run, index]) => `${run}:${index}` === wanted
      : (row) => row.some((value) => typeof value === "string" && value.toLowerCase().includes(wanted));
    shown = wanted ? rows.filter(matches) : rows;
    first = 0;
    show();
  }

  const headings = columns.map(([name, title, kind], place) => {
    const heading = element(card.querySelector("thead tr"), "th", "", `${style(kind)} ${name}`);
    element(heading, "button", title);
    heading.addEventListener("click", () => {
      const rising = heading.ariaSort ? heading.ariaSort === "descending" : kind !== "fitness";
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = rising ? "ascending" : "descending";
      const order = (a, b) => (a === null) - (b === null) || (rising ? 1 : -1) * ((a > b) - (a < b));
      rows.sort((a, b) => order(a[place], b[place]) || a[0] - b[0] || a[1] - b[1]);
      select();
    });
    return heading;
  });

  filter.addEventListener("input", select);
  for (const [button, step] of [[previous, -PAGE], [next, PAGE]]) {
    button.addEventListener("click", () => {
      first += step;
      show();
    });
  }
  card.querySelector("th.fitness").click();
}

function findCandidate(section, [run, index]) {
  const filter = section.querySelector(".candidates input");
  if (!filter) return;
  filter.value = `${run}:${index}`;
  filter.dispatchEvent(new Event("input"));
  filter.scrollIntoView({ block: "center" });
}

document.querySelectorAll(".candidates").forEach(setUpTable);

