// The chosen job: its verdict, its kernels and its plots.

const PLOTS_PER_PAGE = 60;

const plotsInView = new Set();
let plottedRuns = [];

const visibility = new IntersectionObserver(entries => {
  for (const {target: {plot}, isIntersecting} of entries) {
    isIntersecting ? plotsInView.add(plot) : plotsInView.delete(plot);
    if (!isIntersecting) plot.erase();
  }
  drawPlots();
  loadPlotsSoon();
});

function renderVerdict(run) {
  const {findings, allClear, hasText, pid, device} = run.row;
  setText(byId('title'), [run.name, pid && `pid ${pid}`, device].filter(Boolean).join(' · '));
  const lines = findings.length > 0 ?
      findings :
      [{text: run.isUnwell ? `Its state is ${run.state}.` : allClear, isTrouble: run.isUnwell}];
  setList(byId('verdict'), lines, (_, index) => index, () => element('li'), (item, {text, isTrouble}) => {
    setText(item, text);
    item.className = isTrouble ? 'bad' : '';
  });
  setText(byId('scope'), [
    link.hasHeard && choice.get('run') && !runs.has(choice.get('run')) &&
        'The run in this address has gone; this is another.',
    link.filters && `This covers only the lines that pass ${link.filters}.`,
    run.row.firstStep > 1 && `Its values here begin at step ${number(run.row.firstStep)}.`,
    !hasText && run.hasTrouble && 'Places and values are shown only to those who may tail this job.',
  ].filter(Boolean).join(' '));
}

function renderKernels({kernels}) {
  const total = kernels.reduce((sum, [, , seconds]) => sum + seconds, 0);
  const makeKernelRow = () =>
      element('tr', '', element('td', '', nameElement()), ...[1, 2, 3, 4].map(() => element('td')));
  byId('kernel-times').hidden = kernels.length === 0;
  setList(byId('kernels').tBodies[0], kernels, ([name]) => name, makeKernelRow, (row, [name, launches, seconds]) => {
    setName(row.cells[0].firstChild, name);
    [number(launches), duration(seconds), `${(100 * seconds / total || 0).toFixed(1)}%`, duration(seconds / launches)]
        .forEach((text, i) => setText(row.cells[i + 1], text));
  });
}

/** By no more than it takes to tell it from the others that are plotted. */
function labelOf(run) {
  const parts = [
    each => each.row.labels.app, each => each.row.file, each => each.row.labels.run && `run ${each.row.labels.run}`,
    each => each.row.labels.rank && `rank ${each.row.labels.rank}`,
    each => each.row.labels.gpu && `GPU ${each.row.labels.gpu}`, each => each.otherLabels, startOf,
    each => `pid ${each.row.pid}`
  ];
  const label = [];
  let alike = plottedRuns;
  for (const part of parts) {
    const still = alike.filter(other => part(other) === part(run));
    if (still.length < alike.length) label.push(part(run));
    alike = still;
  }
  return label.filter(Boolean).join(' ') || run.name;
}

function drawPlots() {
  const all =
      plottedRuns.map((run, i) => ({run, label: plottedRuns.length > 1 ? labelOf(run) : '', colour: COLOURS[i]}));
  for (const plot of plotsInView) {
    if (!plot.figure.isConnected) {
      visibility.unobserve(plot.figure);
      plotsInView.delete(plot);
      plot.erase();
    } else {
      plot.draw(all.map(line => ({...line, points: line.run.points.get(plot.id)})).filter(({points}) => points));
    }
  }
}

function renderPlots() {
  const fields = new Map();
  for (const field of plottedRuns.flatMap(run => [...run.fields.values()])) {
    if (!fields.has(field.id) && contains(`${field.group} ${field.name}`, choice.get('fields')))
      fields.set(field.id, field);
  }
  const shown = inPlotOrder([...fields.values()]).slice(0, PLOTS_PER_PAGE * (Number(choice.get('pages')) || 1));
  const makePlot = ({id}) => {
    const {figure} = new Plot(id);
    visibility.observe(figure);
    return figure;
  };
  setList(
      byId('plots'), shown, ({id}) => id, makePlot,
      ({plot}, field) => plot.describe(field, plottedRuns[0].fields.get(field.id)?.last));
  byId('more').hidden = shown.length === fields.size;
  setText(byId('more'), `Show more of the other ${number(fields.size - shown.length)}`);
  setText(
      byId('unplotted'),
      plottedRuns.some(run => run.lacksFields) ? 'Further fields found no room, and have no plot.' : '');
  drawPlots();
}

const ranksOf = ({row: {labels, file}}, listed) => listed.filter(
    ({row}) => row.file === file && row.labels.rank !== labels.rank &&
        ['app', 'run', 'user'].every(key => row.labels[key] === labels[key]));

function renderDetail({listed, chosen, overlaid}) {
  byId('detail').hidden = !chosen;
  // Selected text stands still, and must not pass for that of another run.
  if (chosen !== plottedRuns[0] && isSelected(byId('detail'))) getSelection().empty();
  const all = chosen ? [...new Set([chosen, ...overlaid])] : [];
  plottedRuns = all.slice(0, COLOURS.length);
  if (!chosen) return;
  renderVerdict(chosen);
  renderKernels(chosen);
  const legend = all.length === 1 ? [] : plottedRuns.map(labelOf);
  if (all.length > plottedRuns.length) legend.push(`${all.length - plottedRuns.length} more are not drawn`);
  setList(byId('legend'), legend, (_, index) => index, () => element('li'), (item, label, index) => {
    setText(item, label);
    item.style.borderColor = COLOURS[index] ?? 'transparent';
  });
  const ranks = ranksOf(chosen, listed).sort((a, b) => NATURAL.compare(a.name, b.name));
  byId('ranks').hidden = ranks.length === 0;
  byId('ranks').onclick = () => choice.set({run: chosen.id, with: [chosen, ...ranks].map(({id}) => id).join(' ')});
  byId('alone').hidden = all.length === 1 && ranks.length === 0;
  renderPlots();
}

/** A run that fails to load keeps what it has; the table's own request says what is wrong. */
async function loadPlots() {
  const ids = [...plotsInView].map(({id}) => id);
  await Promise.allSettled(plottedRuns.map(async run => {
    await run.loadDetail();
    await run.loadPlots(ids);
  }));
}
