// Filters and pages the report file's cases, which are all in the document already.
document.documentElement.classList.add("scripted");
document.addEventListener("DOMContentLoaded", () => {
  const list = document.getElementById("report-cases");
  if (!list) return;
  const PAGE = 200;
  const form = document.getElementById("report-filters");
  const more = document.getElementById("report-more");
  const rows = [...list.children];
  const texts = [];
  let limit = PAGE;

  const textOf = (index) => (texts[index] ??= rows[index].textContent.toLowerCase());

  function show() {
    const text = form.elements.text.value.trim().toLowerCase();
    const chosen = ["state", "tag", "suite", "slice"]
      .map((name) => [name, form.elements[name].value])
      .filter(([, value]) => value);
    let matches = 0;
    rows.forEach((row, index) => {
      const isMatch =
        chosen.every(([name, value]) => row.dataset[name].split(" ").includes(value)) &&
        (!text || textOf(index).includes(text));
      row.toggleAttribute("hidden", !isMatch || ++matches > limit);
    });
    list.classList.add("filtered");
    list.hidden = matches === 0;
    more.hidden = matches <= limit;
    const shown = Math.min(matches, limit).toLocaleString("en");
    form.elements.count.value = matches ? `Showing ${shown} of ${matches.toLocaleString("en")}` : "No case matches";
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    limit = PAGE;
    show();
  });
  more.addEventListener("click", () => {
    limit += 5 * PAGE;
    show();
  });
  // A slice is the cases behind a histogram's bar or a matrix's cell.
  function keepTo(slice) {
    form.reset();
    form.elements.slice.value = slice?.id ?? "";
    form.elements.unslice.hidden = !slice;
    form.elements.unslice.textContent = slice ? `${slice.dataset.title} ×` : "";
    limit = PAGE;
  }

  form.elements.unslice.addEventListener("click", () => {
    keepTo(null);
    history.replaceState(null, "", "#report-filters");
    show();
  });
  // A link into a case opens it, wherever it is in the list.
  function reveal(hash) {
    const target = document.getElementById(hash.slice(1));
    if (target?.dataset.title) {
      keepTo(target);
      show();
      return form;
    }
    const linked = target?.closest("#report-cases > *");
    if (linked) {
      keepTo(null);
      limit = Math.max(PAGE, rows.indexOf(linked) + 1);
      linked.open = true;
    }
    show();
    return linked;
  }

  document.addEventListener("click", (event) => {
    const hash = event.target.closest(".measure a[href]")?.getAttribute("href");
    if (hash) reveal(hash);
  });
  addEventListener("hashchange", () => {
    if (location.hash.startsWith("#slice-")) reveal(location.hash)?.scrollIntoView();
  });
  reveal(location.hash)?.scrollIntoView();
});
