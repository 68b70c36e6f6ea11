// The page's life: asking for news, and passing on what the user does.

const REFRESH_MS = 1000;
const LONGEST_REFRESH_MS = 3000;
const STALE_AFTER_MS = 1500;

const link = {
  problem: '',
  needsToken: false,
  hidden: 0,
  hasHeard: false
};
let view = {};

function currentView() {
  const listed =
      sortedRuns().filter(run => contains(`${run.name} ${run.row.labels.user} ${run.state}`, choice.get('jobs')));
  return {
    listed,
    chosen: listed.find(({id}) => id === choice.get('run')) ?? listed[0],
    overlaid: choice.list('with').map(id => runs.get(id)).filter(Boolean),
    isStale: link.problem !== '',
  };
}

/** Until the user touches it, the detail follows the first row. */
function pinChoice() {
  if (view.chosen && choice.get('run') !== view.chosen.id) choice.set({run: view.chosen.id});
}

function renderHeader() {
  const unwell = sortedRuns().filter(run => run.hasTrouble);
  const worst = unwell.length > 0 &&
      `⚠ ${unwell[0].row.labels.app}: ${unwell[0].trouble}${unwell.length > 1 ? ` (+${unwell.length - 1})` : ''}`;
  document.title = [view.isStale && 'no answer', worst, 'gpulog'].filter(Boolean).join(' – ');
  setText(
      byId('connection'),
      !source.isLive   ? 'a report of saved lines' :
          link.problem ? `cannot read the daemon: ${link.problem}` :
                         `live from ${location.host}`);
  byId('connection').className = link.problem ? 'bad' : '';
  byId('login').hidden = !link.needsToken;
  byId('metrics').hidden = !source.isLive;
  byId('empty').hidden = runs.size + link.hidden > 0 || !link.hasHeard;
  setText(byId('others'), link.hidden ? `Jobs of other users, not shown: ${number(link.hidden)}.` : '');
}

const INPUTS = {
  jobs: 'job-filter',
  fields: 'field-filter',
  from: 'from',
  to: 'to'
};
let lostFocus = sessionStorage.focus;  // By a reload.

function render() {
  const before = plottedRuns.map(({id}) => id).join();
  view = currentView();
  for (const [key, id] of Object.entries(INPUTS)) {
    if (byId(id).value !== choice.get(key)) byId(id).value = choice.get(key);
  }
  renderHeader();
  renderTable(view);
  renderDetail(view);
  if (lostFocus) byId(lostFocus)?.focus();
  if (plottedRuns.map(({id}) => id).join() !== before) loadPlotsSoon();
}

/** Runs `work` again and again, less often if it is slow. The result asks for a turn at once. */
function repeat(work) {
  let [timer, isWorking, isAskedAgain] = [null, false, false];
  const turn = async () => {
    if (isWorking) return void (isAskedAgain = true);
    clearTimeout(timer);
    [isWorking, isAskedAgain] = [true, false];
    const began = performance.now();
    await work().catch(reportError);
    isWorking = false;
    const took = performance.now() - began;
    // One that took seconds has waited for the daemon, and is no sign of load.
    const pause = took > STALE_AFTER_MS ? REFRESH_MS : Math.min(Math.max(REFRESH_MS, 5 * took), LONGEST_REFRESH_MS);
    if (isAskedAgain || source.isLive) timer = setTimeout(turn, isAskedAgain ? 0 : pause);
  };
  return turn;
}

const loadPlotsSoon = repeat(async () => {
  await loadPlots();
  render();
});

const refresh = repeat(async () => {
  const patience = setTimeout(() => {
    link.problem ||= 'it does not answer';
    render();
  }, STALE_AFTER_MS);
  try {
    const reply = await source.get('runs');
    updateRuns(reply);
    Object.assign(
        link, {problem: '', needsToken: false, hidden: reply.hidden ?? 0, filters: reply.filters, hasHeard: true});
  } catch (error) {
    Object.assign(link, {problem: error.message, needsToken: error instanceof Refusal});
  }
  clearTimeout(patience);
  // Several runs in a report are there to be compared.
  if (!source.isLive && !location.hash && runs.size > 1 && runs.size <= COLOURS.length)
    choice.values.set('with', [...runs.keys()].join(' '));
  render();
  const ended = [...runs.values()].find(run => run.hasTrouble && !run.isLive && !run.goneSince && !run.isKept);
  if (ended && source.isLive) ended.loadForLater().then(() => ended.isKept = true, () => {});
});

const root = document.documentElement.dataset;
root.theme = localStorage.theme ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');
byId('theme').onclick = () => {
  localStorage.theme = root.theme = root.theme === 'dark' ? 'light' : 'dark';
  drawPlots();
};
byId('login').onsubmit = event => {
  event.preventDefault();
  sessionStorage.token = byId('token').value.trim().replace(/^bearer\s+/i, '');
  byId('token').value = '';
  refresh();
};
for (const [key, id] of Object.entries(INPUTS)) byId(id).oninput = () => choice.set({[key]: byId(id).value});
byId('alone').onclick = () => choice.set({with: ''});
byId('more').onclick = () => choice.set({pages: (Number(choice.get('pages')) || 1) + 1});
byId('forget').onclick = () => {
  for (const run of [...runs.values()].filter(each => each.goneSince)) runs.delete(run.id);
  render();
};
for (const type of ['pointerdown', 'focusin']) byId('detail').addEventListener(type, pinChoice);
addEventListener('focusin', ({target}) => {
  lostFocus = null;
  sessionStorage.focus = target.id;
});
document.addEventListener('selectionchange', () => getSelection().isCollapsed && render());
addEventListener('hashchange', () => {
  choice.values = new URLSearchParams(location.hash.slice(1));
  render();
});
refresh();
